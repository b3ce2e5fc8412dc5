// SPDX-License-Identifier: MIT
/* A copy cut into chunks moves just the bytes that the whole would, for random shapes. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#include <cmocka.h>

#include "tools/vgpud/worker/copy/piece.h"
#include "tools/vgpud/worker/driver/driver.h"

#define ROUNDS 40
#define PADDING 0x5a

struct driver driver;

static unsigned int driver_calls;

static CUresult upload(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
	driver_calls++;
	memcpy((void *)to, from, size);
	return CUDA_SUCCESS;
}

static CUresult upload_box(const CUDA_MEMCPY3D *box, CUstream stream)
{
	driver_calls++;
	assert_int_equal(box->srcMemoryType, CU_MEMORYTYPE_HOST);
	for (size_t z = 0; z < box->Depth; z++)
		for (size_t y = 0; y < box->Height; y++)
			memcpy((char *)box->dstDevice + (z * box->dstHeight + y) * box->dstPitch,
			       (const char *)box->srcHost +
				       (z * box->srcHeight + y) * box->srcPitch,
			       box->WidthInBytes);
	return CUDA_SUCCESS;
}

/* Between 1 and @most, with each order of magnitude as likely as the next. */
static uint64_t random_size(uint64_t most)
{
	uint64_t limit = 2ULL << lrand48() % (64 - __builtin_clzll(most));

	return 1 + lrand48() % MIN(most, limit);
}

static void check_one_shape(void)
{
	struct copy_request copy = {};
	struct extent *extent = &copy.extent;
	size_t size, span, filled = 0;
	char *packed, *gathered, *device;

	extent->width = random_size(3 * CHUNK_SIZE);
	extent->height = random_size(MIN(3 * CHUNK_SIZE / extent->width, 4096));
	extent->depth = MIN(3 * CHUNK_SIZE / (extent->width * extent->height), 64);
	copy.device.pitch = extent->width + lrand48() % 3;
	copy.device.layer_pitch = copy.device.pitch * (extent->height + lrand48() % 2);
	size = extent_size(extent);
	span = copy.device.layer_pitch * extent->depth;

	packed = test_malloc(size);
	gathered = test_malloc(size);
	device = memset(test_malloc(span), PADDING, span);
	copy.device.address = (uintptr_t)device;
	for (size_t i = 0; i < size; i++)
		packed[i] = (char)(0x80 | i * 2654435761U >> 13);

	for (uint64_t chunk = 0; chunk < chunk_count(size); chunk++) {
		driver_calls = 0;
		assert_int_equal(
			piece_copy(&copy, UPLOAD, chunk, packed + chunk * CHUNK_SIZE, NULL), 0);
		/* Part of a row, rows, layers, rows and part of a row: never a call per row. */
		assert_in_range(driver_calls, 1, 5);
	}

	place_gather(gathered, &copy.device, extent, 0, size);
	assert_true(!memcmp(gathered, packed, size));
	for (size_t i = 0; i < span; i++)
		filled += device[i] != PADDING;
	assert_int_equal(filled, size);

	test_free(device);
	test_free(gathered);
	test_free(packed);
}

static void chunks_add_up_to_the_whole(void **state)
{
	driver.cuMemcpyHtoDAsync_v2 = upload;
	driver.cuMemcpy3DAsync_v2 = upload_box;
	srand48(1);
	for (int round = 0; round < ROUNDS; round++)
		check_one_shape();
}

static void an_extent_that_overflows_is_not_sound(void **state)
{
	assert_true(extent_is_sound(&(struct extent){ COPY_MAX_SIZE, 1, 1 }));
	assert_false(extent_is_sound(&(struct extent){ COPY_MAX_SIZE + 1, 1, 1 }));
	assert_false(extent_is_sound(&(struct extent){ (1ULL << 63) + 1, 2, 1 }));
	assert_false(extent_is_sound(&(struct extent){ 1, 0, 1 }));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(chunks_add_up_to_the_whole),
		cmocka_unit_test(an_extent_that_overflows_is_not_sound),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
