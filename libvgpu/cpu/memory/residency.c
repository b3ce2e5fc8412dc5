// SPDX-License-Identifier: MIT
/*
 * What the host can see of where managed pages reside. As with a GPU, the device's write to memory
 * that is read mostly unmaps the host's copy of the page, and the host's next access faults it
 * back. Of other memory the host learns nothing: a GPU may be using the host's own pages.
 */
#include <sys/mman.h>

#include "memory.h"

bool cpu_managed_map(struct cpu_memory *memory, size_t size)
{
	void *for_host = mmap(NULL, size, PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	void *for_device =
		for_host == MAP_FAILED ? MAP_FAILED : mremap(for_host, 0, size, MREMAP_MAYMOVE);

	if (for_device == MAP_FAILED) {
		if (for_host != MAP_FAILED)
			munmap(for_host, size);
		return false;
	}
	memory->start = (uintptr_t)for_host;
	memory->host = for_device;
	return true;
}

void cpu_managed_invalidate(uint64_t address, size_t size)
{
	uint64_t start = ALIGN_DOWN(address, CPU_PAGE_SIZE);

	madvise((void *)start, address + size - start, MADV_DONTNEED);
}

void cpu_memory_written(const struct cpu_memory *memory, const char *bytes, size_t size)
{
	if (memory && memory->read_mostly)
		cpu_managed_invalidate(memory->start + (bytes - memory->host), size);
}
