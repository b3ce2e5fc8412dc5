// SPDX-License-Identifier: MIT
#include "reach.h"
#include "tools/vgpud/worker/driver/driver.h"
#include "tools/vgpud/worker/shared/shared.h"

static bool is_known(uint64_t address)
{
	unsigned int type = 0;

	return !driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address) &&
	       type;
}

static bool may_reach(uint64_t start, uint64_t size)
{
	return is_known(start) || shared_holds(start, size);
}

CUresult check_cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	if (may_reach(to, size) && may_reach(from, size))
		return driver.cuMemcpyAsync(to, from, size, stream);
	if (shared_holds(to, size))
		return driver.cuMemcpyDtoHAsync_v2((void *)to, from, size, stream);
	if (shared_holds(from, size))
		return driver.cuMemcpyHtoDAsync_v2(to, (void *)from, size, stream);
	return driver.cuMemcpyDtoDAsync_v2(to, from, size, stream);
}

/* Adds the offset of a byte to *@address. Returns false if that wraps. */
static bool advance(uint64_t *address, uint64_t x, uint64_t y, uint64_t z, uint64_t pitch,
		    uint64_t height)
{
	return !__builtin_mul_overflow(z, height, &z) && !__builtin_add_overflow(y, z, &y) &&
	       !__builtin_mul_overflow(y, pitch, &y) && !__builtin_add_overflow(x, y, &x) &&
	       !__builtin_add_overflow(*address, x, address);
}

#define LIMIT_SIDE(copy, side)                                                                     \
	do {                                                                                       \
		CUmemorytype type = (copy)->side##MemoryType;                                      \
		uint64_t base = type == CU_MEMORYTYPE_HOST ? (uintptr_t)(copy)->side##Host         \
							   : (copy)->side##Device;                 \
		uint64_t start = base, size = 0;                                                   \
                                                                                                   \
		if ((type == CU_MEMORYTYPE_HOST || type == CU_MEMORYTYPE_UNIFIED) &&               \
		    !(advance(&start, (copy)->side##XInBytes, (copy)->side##Y, (copy)->side##Z,    \
			      (copy)->side##Pitch, (copy)->side##Height) &&                        \
		      advance(&size, (copy)->WidthInBytes, (copy)->Height - 1, (copy)->Depth - 1,  \
			      (copy)->side##Pitch, (copy)->side##Height) &&                        \
		      may_reach(start, size))) {                                                   \
			(copy)->side##MemoryType = CU_MEMORYTYPE_DEVICE;                           \
			(copy)->side##Device = base;                                               \
		}                                                                                  \
	} while (0)

void reach_limit(CUDA_MEMCPY3D *copy)
{
	if (!copy->WidthInBytes || !copy->Height || !copy->Depth)
		return;
	LIMIT_SIDE(copy, dst);
	LIMIT_SIDE(copy, src);
}
