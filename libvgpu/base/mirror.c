// SPDX-License-Identifier: MIT
#include <sys/mman.h>

#include "base/mirror.h"

char *vgpu_mirror_map(size_t size)
{
	char *ring =
		mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (ring == MAP_FAILED)
		return NULL;

	/* With an old size of zero, mremap() maps shared pages a second time. */
	if (mremap(ring, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, ring + size) == MAP_FAILED ||
	    madvise(ring, 2 * size, MADV_DONTFORK)) {
		munmap(ring, 2 * size);
		return NULL;
	}
	return ring;
}
