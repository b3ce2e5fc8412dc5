// SPDX-License-Identifier: MIT
/* Buffers so large that vgpu asks Linux and the driver what has changed, and compares only that. */
#include <fcntl.h>
#include <linux/io_uring.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/apps/conformance/graphs.h"

#define LARGE_SIZE (64 * MIB)
#define LARGE_WORDS (LARGE_SIZE / sizeof(uint32_t))

/* The program, a kernel, a memset and a copy write words all over it, the ends among them. */
static void take_turns(uint32_t *words, CUdeviceptr on_device)
{
	CUdeviceptr source = new_word(7);

	for (uint32_t i = 0; i < 24; i++) {
		size_t at = i < 2 ? i * (LARGE_WORDS - 1) : (i / 2 * 2654435761U) % LARGE_WORDS;
		CUdeviceptr word = on_device + at * sizeof(*words);

		trying("turn %u", i);
		words[at] = i;
		if (i % 3 == 1)
			OK(cuMemsetD32Async(word, 6, 1, gpu.side));
		else if (i % 3 == 2)
			OK(cuMemcpyDtoDAsync(word, source, sizeof(*words), gpu.side));
		else
			mix(word, 2, gpu.side);
		OK(cuStreamSynchronize(gpu.side));
		EXPECT_EQ(words[at], i % 3 ? 5 + i % 3 : mixed(i, 2));
	}
}

CASE(shared, large_pinned_memory_works_again_after_a_free_and_a_reset, 0)
{
	for (int round = 0; round < 3; round++) {
		uint32_t *words;

		open_device(0);
		words = host_alloc(PINNED, LARGE_SIZE);
		take_turns(words, as_address(words));
		OK(round == 1 ? cuDevicePrimaryCtxReset(gpu.ordinal) : cuMemFreeHost(words));
	}
}

CASE(shared, large_managed_memory_works_whatever_its_advice, 0)
{
	const CUmemLocation host = { .type = CU_MEM_LOCATION_TYPE_HOST };
	uint32_t *words;

	open_device(0);
	words = new_managed(LARGE_SIZE);
	take_turns(words, as_address(words));
	OK(cuMemAdvise(as_address(words), LARGE_SIZE, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, host));
	take_turns(words, as_address(words));
	OK(cuMemAdvise(as_address(words), MIB, CU_MEM_ADVISE_UNSET_READ_MOSTLY, host));
	take_turns(words, as_address(words));
}

CASE(shared, large_pinned_memory_takes_a_streams_flag, 0)
{
	uint32_t *words;

	open_device(0);
	words = host_alloc(PINNED, LARGE_SIZE);
	words[1] = 1;
	delay(gpu.side);
	mix(as_address(words + 1), 2, gpu.side);
	OK(cuStreamWriteValue32(gpu.side, as_address(words), 9, 0));
	EVENTUALLY(*(_Atomic uint32_t *)words == 9);
	EXPECT_EQ(words[1], mixed(1, 2));
	take_turns(words, as_address(words));
}

CASE(shared, large_memory_serves_two_devices, TWO_DEVICES)
{
	uint32_t *pinned, *managed;

	open_device(0);
	OK(cuMemHostAlloc((void **)&pinned, LARGE_SIZE, CU_MEMHOSTALLOC_PORTABLE));
	managed = new_managed(LARGE_SIZE);
	for (int i = 0; i < 3; i++) {
		open_device(i % 2);
		take_turns(pinned, as_address(pinned));
		take_turns(managed, as_address(managed));
	}
}

static CUdeviceptr register_large(void *pages)
{
	CUdeviceptr on_device;

	OK(cuMemHostRegister(pages, LARGE_SIZE, CU_MEMHOSTREGISTER_DEVICEMAP));
	OK(cuMemHostGetDevicePointer(&on_device, pages, 0));
	return on_device;
}

static uint32_t *map_large(int flags, int file)
{
	return mmap(NULL, LARGE_SIZE, PROT_READ | PROT_WRITE, flags, file, 0);
}

/* Leaves all pages compared, and so watched afresh. */
static void settle(CUdeviceptr on_device)
{
	for (int i = 0; i < 3; i++) {
		mix(on_device, 2, NULL);
		OK(cuCtxSynchronize());
	}
}

static void expect_seen(const uint32_t *words, CUdeviceptr on_device, size_t at, uint32_t value)
{
	mix(on_device + at * sizeof(*words), 2, NULL);
	OK(cuCtxSynchronize());
	EXPECT_EQ(words[at], mixed(value, 2));
}

CASE(shared, large_memory_may_be_written_by_a_system_call, 0)
{
	uint32_t *words = map_large(MAP_PRIVATE | MAP_ANONYMOUS, -1), value = 5;
	CUdeviceptr on_device;
	int ends[2];

	open_device(0);
	on_device = register_large(words);
	settle(on_device);
	EXPECT(!pipe(ends) && write(ends[1], &value, sizeof(value)) == sizeof(value));
	EXPECT_EQ(read(ends[0], &words[MIB], sizeof(value)), sizeof(value));
	expect_seen(words, on_device, MIB, value);
}

CASE(shared, large_memory_may_be_written_through_another_mapping, 0)
{
	int file = memfd_create("shared", 0);
	uint32_t *words, *others;
	CUdeviceptr on_device;

	EXPECT(!ftruncate(file, LARGE_SIZE));
	words = map_large(MAP_SHARED, file);
	others = map_large(MAP_SHARED, file);
	open_device(0);
	on_device = register_large(words);
	settle(on_device);
	others[MIB] = 5;
	expect_seen(words, on_device, MIB, 5);
}

/* Reads from @file into the ring's one fixed buffer, which Linux does as a device would. */
static void read_fixed(int ring, const struct io_uring_params *layout, int file, uint32_t *word)
{
	struct io_uring_sqe *entry = mmap(NULL, sizeof(*entry), PROT_READ | PROT_WRITE, MAP_SHARED,
					  ring, IORING_OFF_SQES);
	char *queue = mmap(NULL, layout->sq_off.array + sizeof(uint32_t), PROT_READ | PROT_WRITE,
			   MAP_SHARED, ring, IORING_OFF_SQ_RING);

	*entry = (struct io_uring_sqe){ .opcode = IORING_OP_READ_FIXED,
					.fd = file,
					.addr = as_address(word),
					.len = sizeof(*word) };
	*(_Atomic uint32_t *)(queue + layout->sq_off.tail) = 1;
	EXPECT_EQ(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0), 1);
}

CASE(shared, large_memory_may_be_written_through_pinned_pages, 0)
{
	uint32_t *words = map_large(MAP_PRIVATE | MAP_ANONYMOUS, -1), value = 5;
	struct io_uring_params layout = {};
	int ring = syscall(SYS_io_uring_setup, 1, &layout), file = memfd_create("source", 0);
	struct iovec fixed = { &words[MIB], sizeof(value) };
	CUdeviceptr on_device;

	if (ring < 0)
		skip_case("io_uring is not allowed here");
	EXPECT_EQ(write(file, &value, sizeof(value)), sizeof(value));
	open_device(0);
	on_device = register_large(words);
	settle(on_device);
	EXPECT(!syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &fixed, 1));
	settle(on_device);
	read_fixed(ring, &layout, file, &words[MIB]);
	expect_seen(words, on_device, MIB, value);
}

CASE(shared, registered_memory_may_be_unmapped_first, 0)
{
	uint32_t *words = map_large(MAP_PRIVATE | MAP_ANONYMOUS, -1);

	open_device(0);
	expect_seen(words, register_large(words), MIB, 0);
	EXPECT(!munmap(words, LARGE_SIZE));
	expect_usable();
	OK(cuMemHostUnregister(words));
}
