// SPDX-License-Identifier: MIT
/* Every kind of memory is this process's own. A header before each block holds its size. */
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include "base/util.h"
#include "null.h"

#define HEADER_SIZE (4 * KIB)
#define SLOT_SIZE (8 * KIB)
#define SLOTS_PER_SLAB 1024

/* Small blocks are kept for the next taker, so that they cost no system call. */
struct header {
	size_t size;
	struct header *next_free;
};

static atomic_flag busy;
static struct header *free_slots;
static struct iovec read_mostly[16];
static _Atomic size_t read_mostly_count;

static void lock(void)
{
	while (atomic_flag_test_and_set(&busy))
		;
}

static void *map(size_t size, int sharing)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);

	return memory == MAP_FAILED ? NULL : memory;
}

static void push(struct header *slot)
{
	slot->next_free = free_slots;
	free_slots = slot;
}

static struct header *take_slot(void)
{
	struct header *slot;
	char *slab;

	lock();
	slab = free_slots ? NULL : map(SLOTS_PER_SLAB * SLOT_SIZE, MAP_PRIVATE);
	for (size_t i = 0; slab && i < SLOTS_PER_SLAB; i++)
		push((struct header *)(slab + i * SLOT_SIZE));
	slot = free_slots;
	if (slot)
		free_slots = slot->next_free;
	atomic_flag_clear(&busy);
	return slot;
}

static struct header *header_of(CUdeviceptr address)
{
	return (struct header *)(address - HEADER_SIZE);
}

static CUresult allocate(CUdeviceptr *address, size_t size, int sharing)
{
	struct header *header =
		HEADER_SIZE + size <= SLOT_SIZE ? take_slot() : map(HEADER_SIZE + size, sharing);

	if (!header)
		return CUDA_ERROR_OUT_OF_MEMORY;
	header->size = size;
	return answer(address, (uintptr_t)header + HEADER_SIZE);
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
	return allocate(address, size, MAP_PRIVATE);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned int flags)
{
	return allocate(address, MAX(size, SLOT_SIZE), MAP_SHARED);
}

CUresult cuMemAdvise_v2(CUdeviceptr address, size_t size, CUmem_advise advice,
			CUmemLocation location)
{
	size_t count = read_mostly_count;

	if (advice != CU_MEM_ADVISE_SET_READ_MOSTLY || count == ARRAY_SIZE(read_mostly))
		return CUDA_ERROR_NOT_SUPPORTED;
	read_mostly[count] = (struct iovec){ (void *)address, size };
	read_mostly_count++;
	return CUDA_SUCCESS;
}

/* A GPU's write unmaps the host's copy of such memory, and its read does not map one. */
static CUresult touched(CUdeviceptr address, size_t size)
{
	uint64_t page = ALIGN_DOWN(address, HEADER_SIZE);

	for (size_t i = 0; i < read_mostly_count; i++)
		if (address - (uintptr_t)read_mostly[i].iov_base < read_mostly[i].iov_len)
			madvise((void *)page, address + size - page, MADV_DONTNEED);
	return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream)
{
	memset((void *)to, value, size);
	return touched(to, size);
}

/* Shared pages, as NVIDIA's are. */
CUresult cuMemHostAlloc(void **address, size_t size, unsigned int flags)
{
	return allocate((CUdeviceptr *)address, size, MAP_SHARED);
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
	struct header *header = header_of(address);

	if (HEADER_SIZE + header->size > SLOT_SIZE) {
		for (size_t i = 0; i < read_mostly_count; i++)
			if ((uintptr_t)read_mostly[i].iov_base - address < header->size)
				read_mostly[i].iov_len = 0;
		munmap(header, HEADER_SIZE + header->size);
		return CUDA_SUCCESS;
	}
	lock();
	push(header);
	atomic_flag_clear(&busy);
	return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *address)
{
	return cuMemFree_v2((uintptr_t)address);
}

/* Only for the first byte of a block. */
CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
	*start = address;
	return answer(size, header_of(address)->size);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
	if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
		return answer((unsigned int *)value, CU_MEMORYTYPE_DEVICE);
	if (attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED)
		return answer((unsigned int *)value, 1);
	return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuMemHostRegister_v2(void *address, size_t size, unsigned int flags)
{
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *address)
{
	return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *on_device, void *address, unsigned int flags)
{
	return answer(on_device, (uintptr_t)address);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	memcpy((void *)to, (void *)from, size);
	return touched(from, size) ?: touched(to, size);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
	return cuMemcpyAsync(to, (uintptr_t)from, size, stream);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
	return cuMemcpyAsync((uintptr_t)to, from, size, stream);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
	return cuMemcpyHtoDAsync_v2(to, from, size, NULL);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
	return cuMemcpyDtoHAsync_v2(to, from, size, NULL);
}
