// SPDX-License-Identifier: MIT
/* 2D and 3D copies of seeded random shapes, against the same copy made by the host. */
#include "tests/apps/conformance/conformance.h"

#define ROOM (256 * KIB)
#define DEVICE_PITCH 512

enum place {
	IN_PAGEABLE,
	IN_PINNED,
	IN_DEVICE,
	PLACES
};

struct end {
	CUdeviceptr base;
	CUmemorytype type;
	size_t x, y, z, pitch, height;
};

struct shape {
	struct end from, to;
	size_t width, height, depth;
};

static size_t below(size_t limit)
{
	static unsigned int seed = 1;

	return rand_r(&seed) % limit;
}

static CUdeviceptr alloc_in(enum place place)
{
	if (place == IN_DEVICE)
		return device_alloc(ROOM);
	return as_address(host_alloc(place == IN_PINNED ? PINNED : PAGEABLE, ROOM));
}

static struct end random_end(const struct shape *shape, enum place place, CUdeviceptr base,
			     bool flat)
{
	struct end end = { .base = base + DEVICE_PITCH * below(3), .x = below(9), .y = below(4) };

	end.z = flat ? 0 : below(3);
	end.pitch = place == IN_DEVICE ? DEVICE_PITCH : end.x + shape->width + below(3);
	end.height = end.y + shape->height + below(3);
	end.type = place == IN_DEVICE ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
	if (!below(3))
		end.type = CU_MEMORYTYPE_UNIFIED;
	return end;
}

static size_t row_at(const struct end *end, CUdeviceptr base, size_t y, size_t z)
{
	return end->base - base + ((end->z + z) * end->height + end->y + y) * end->pitch + end->x;
}

/* Only the field that the type selects is set, so that reading the other shows. */
#define SET_END(copy, side, end)                                                                   \
	do {                                                                                       \
		(copy).side##MemoryType = (end).type;                                              \
		(copy).side##XInBytes = (end).x;                                                   \
		(copy).side##Y = (end).y;                                                          \
		(copy).side##Pitch = (end).pitch;                                                  \
		if ((end).type == CU_MEMORYTYPE_HOST)                                              \
			(copy).side##Host = as_pointer((end).base);                                \
		else                                                                               \
			(copy).side##Device = (end).base;                                          \
	} while (0)

static CUresult copy_2d(const struct shape *shape, CUstream stream)
{
	CUDA_MEMCPY2D copy = { .WidthInBytes = shape->width, .Height = shape->height };

	SET_END(copy, src, shape->from);
	SET_END(copy, dst, shape->to);
	if (stream)
		return cuMemcpy2DAsync(&copy, stream);
	return below(2) ? cuMemcpy2D(&copy) : cuMemcpy2DUnaligned(&copy);
}

static CUresult copy_3d(const struct shape *shape, CUstream stream)
{
	CUDA_MEMCPY3D copy = {
		.srcZ = shape->from.z,
		.srcHeight = shape->from.height,
		.dstZ = shape->to.z,
		.dstHeight = shape->to.height,
		.WidthInBytes = shape->width,
		.Height = shape->height,
		.Depth = shape->depth,
	};

	SET_END(copy, src, shape->from);
	SET_END(copy, dst, shape->to);
	return stream ? cuMemcpy3DAsync(&copy, stream) : cuMemcpy3D(&copy);
}

static void check_copy(enum place from, enum place to, bool flat, CUstream stream)
{
	static uint8_t source[ROOM], model[ROOM], result[ROOM];
	CUdeviceptr source_base = alloc_in(from), target_base = alloc_in(to);
	struct shape shape = { .width = 1 + below(500) };

	shape.height = 1 + below(flat ? 400 : 60);
	shape.depth = flat ? 1 : 1 + below(5);
	shape.from = random_end(&shape, from, source_base, flat);
	shape.to = random_end(&shape, to, target_base, flat);
	trying("%zu x %zu x %zu from place %d (type %d) to place %d (type %d)%s", shape.width,
	       shape.height, shape.depth, from, shape.from.type, to, shape.to.type,
	       stream ? " in a stream" : "");

	randomize(source, ROOM, below(1000));
	randomize(model, ROOM, 1000 + below(1000));
	OK(cuMemcpy(source_base, as_address(source), ROOM));
	OK(cuMemcpy(target_base, as_address(model), ROOM));
	OK(flat ? copy_2d(&shape, stream) : copy_3d(&shape, stream));
	OK(cuStreamSynchronize(stream));
	OK(cuMemcpy(as_address(result), target_base, ROOM));

	for (size_t z = 0; z < shape.depth; z++)
		for (size_t y = 0; y < shape.height; y++)
			memcpy(model + row_at(&shape.to, target_base, y, z),
			       source + row_at(&shape.from, source_base, y, z), shape.width);
	EXPECT_BYTES(result, model, ROOM);
}

static void check_copies(bool flat)
{
	CUstream stream;

	open_device(0);
	stream = new_stream(CU_STREAM_DEFAULT);
	for (int round = 0; round < 4; round++)
		for (enum place from = 0; from < PLACES; from++)
			for (enum place to = 0; to < PLACES; to++)
				check_copy(from, to, flat, round % 2 ? stream : NULL);
}

CASE(pitched, copies_2d, 0)
{
	check_copies(true);
}

CASE(pitched, copies_3d, 0)
{
	check_copies(false);
}

CASE(pitched, memset_leaves_the_padding, 0)
{
	const size_t width = 100, height = 7;
	uint8_t *model, *result;
	CUdeviceptr device;
	size_t pitch;

	open_device(0);
	OK(cuMemAllocPitch(&device, &pitch, width + 1, height + 1, 4));
	EXPECT(pitch > width);
	model = host_alloc(PAGEABLE, pitch * (height + 1));
	result = host_alloc(PAGEABLE, pitch * (height + 1));
	OK(cuMemsetD8(device, 0, pitch * (height + 1)));
	OK(cuMemsetD2D8(device, pitch, 1, width, height));
	OK(cuMemsetD2D32Async(device, pitch, 0x02020202, 3, height - 1, NULL));
	for (size_t y = 0; y < height; y++) {
		memset(model + y * pitch, 1, width);
		memset(model + y * pitch, 2, y < height - 1 ? 3 * sizeof(uint32_t) : 0);
	}
	OK(cuMemcpyDtoH(result, device, pitch * (height + 1)));
	EXPECT_BYTES(result, model, pitch * (height + 1));
}

CASE(pitched, no_round_trip_per_row, VGPU_ONLY)
{
	struct shape shape = { .width = 100, .height = ROOM / DEVICE_PITCH };
	struct end device = { .type = CU_MEMORYTYPE_DEVICE, .pitch = DEVICE_PITCH };
	struct end host = { .type = CU_MEMORYTYPE_HOST, .pitch = 101 };
	struct usage start;

	open_device(0);
	device.base = alloc_in(IN_DEVICE);
	for (enum place place = IN_PAGEABLE; place <= IN_PINNED; place++) {
		host.base = alloc_in(place);
		start = usage_since(NULL);
		shape.from = host;
		shape.to = device;
		OK(copy_2d(&shape, NULL));
		shape.from = device;
		shape.to = host;
		OK(copy_2d(&shape, NULL));
		EXPECT_AT_MOST(usage_since(&start).round_trips, 10);
	}
}
