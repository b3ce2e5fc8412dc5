// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "program.h"

__asm__(".pushsection .rodata\n"
	"kernel_ptx: .incbin \"kernel.ptx\"\n"
	".byte 0\n"
	".popsection");
extern const char kernel_ptx[] __attribute__((visibility("hidden")));

struct device devices[MAX_DEVICES];

static CUlibrary library;

static CUfunction find_kernel(const char *name)
{
	CUfunction function;
	CUkernel kernel;

	OK(cuLibraryGetKernel(&kernel, library, name));
	OK(cuKernelGetFunction(&function, kernel));
	/* A later load could wait for a stream that is held. */
	OK(cuFuncLoad(function));
	return function;
}

static void set_up(struct device *device)
{
	device->run_phases = find_kernel("run_phases");
	device->stall = find_kernel("stall");
	for (int i = 0; i < STREAMS_PER_DEVICE; i++)
		if (is_legacy(i))
			device->streams[i] = CU_STREAM_LEGACY;
		else
			OK(cuStreamCreate(&device->streams[i],
					  is_blocking(i) ? 0 : CU_STREAM_NON_BLOCKING));
	OK(cuStreamCreate(&device->capturing, CU_STREAM_NON_BLOCKING));
	OK(cuMemAlloc(&device->one, sizeof(uint32_t)));
	OK(cuMemsetD32(device->one, 1, 1));
	OK(cuMemAlloc(&device->seen, MAX_OPS * sizeof(uint32_t)));
	OK(cuMemsetD32(device->seen, 0, MAX_OPS));
	OK(cuMemAlloc(&device->tables, SMALL_TABLES_SIZE + MAX_LARGE_TABLES * LARGE_TABLE_SIZE));
	OK(cuEventCreate(&device->long_ago, 0));
	OK(cuEventRecord(device->long_ago, CU_STREAM_LEGACY));
	OK(cuCtxSynchronize());
}

int open_devices(void)
{
	int count;

	OK(cuInit(0));
	OK(cuDeviceGetCount(&count));
	count = MIN(count, MAX_DEVICES);
	for (int i = 0; i < count; i++) {
		OK(cuDevicePrimaryCtxRetain(&devices[i].context, i));
		use_device(i);
		if (!library)
			OK(cuLibraryLoadData(&library, kernel_ptx, NULL, NULL, 0, NULL, NULL, 0));
		set_up(&devices[i]);
	}
	return count;
}

void use_device(int device)
{
	OK(cuCtxSetCurrent(devices[device].context));
}

CUstream stream_handle(int stream)
{
	return devices[device_of(stream)].streams[stream % STREAMS_PER_DEVICE];
}

static uint8_t *map_pages(const struct buffer *buffer)
{
	uint8_t *pages = mmap(NULL, buffer->skew + buffer->size, PROT_READ | PROT_WRITE,
			      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (pages == MAP_FAILED)
		fail("mmap: %m");
	return pages + buffer->skew;
}

void allocate(struct buffer *buffer)
{
	size_t size = buffer->size;
	CUdeviceptr address = 0;
	void *pointer = NULL;

	use_device(buffer->device);
	switch (buffer->kind) {
	case DEVICE:
		OK(cuMemAlloc(&address, size));
		break;
	case COPIED:
	case PINNED:
		OK(cuMemAllocHost(&pointer, size));
		break;
	case MAPPED:
		OK(cuMemHostAlloc(&pointer, size,
				  CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
		break;
	case MANAGED:
	case ATTACHED:
		OK(cuMemAllocManaged(&address, size,
				     buffer->for_host ? CU_MEM_ATTACH_HOST : CU_MEM_ATTACH_GLOBAL));
		break;
	case VARIABLE:
		OK(cuLibraryGetManaged(&address, NULL, library,
				       size == SMALL_VARIABLE ? "small_variable"
							      : "large_variable"));
		break;
	default:
		pointer = map_pages(buffer);
		if (buffer->kind != PAGEABLE)
			OK(cuMemHostRegister(pointer, size,
					     CU_MEMHOSTREGISTER_PORTABLE |
						     CU_MEMHOSTREGISTER_DEVICEMAP));
	}
	buffer->base = pointer ?: (void *)address;
	if (!buffer->base)
		fail("an allocation gave no address");
	memset(buffer->base, 0, buffer->head);
}

void release(struct buffer *buffer)
{
	use_device(buffer->device);
	if (is(buffer, ONE(DEVICE) | ONE(MANAGED) | ONE(ATTACHED)))
		OK(cuMemFree((CUdeviceptr)buffer->base));
	if (is(buffer, RANGE(COPIED, MAPPED)))
		OK(cuMemFreeHost(buffer->base));
	if (is(buffer, RANGE(REGISTERED, REGISTERED_MAPPED)))
		OK(cuMemHostUnregister(buffer->base));
	if (is(buffer, ONE(PAGEABLE) | RANGE(REGISTERED, REGISTERED_MAPPED)))
		munmap(buffer->base - buffer->skew, buffer->skew + buffer->size);
}

CUdeviceptr device_address(const struct buffer *buffer, size_t offset)
{
	CUdeviceptr base = (CUdeviceptr)buffer->base;

	if (is(buffer, ONE(MAPPED) | ONE(REGISTERED_MAPPED)))
		OK(cuMemHostGetDevicePointer(&base, buffer->base, 0));
	return base + offset;
}
