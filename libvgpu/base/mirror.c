// SPDX-License-Identifier: MIT
#include <stdbool.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/mirror.h"

/* For valgrind, which refuses the other way. A file counts against ulimit -f, so it is second. */
static bool map_file_twice(char *ring, size_t size)
{
	int fd = memfd_create("vgpu-ring", MFD_CLOEXEC);
	bool mapped = fd >= 0 && !ftruncate(fd, (off_t)size);

	for (int i = 0; i < 2 && mapped; i++)
		mapped = mmap(ring + i * size, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
			      fd, 0) != MAP_FAILED;
	close(fd);
	return mapped;
}

char *vgpu_mirror_map(size_t size)
{
	char *ring =
		mmap(NULL, 2 * size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	if (ring == MAP_FAILED)
		return NULL;

	/* With an old size of zero, mremap() maps shared pages a second time. */
	if ((mremap(ring, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, ring + size) == MAP_FAILED &&
	     !map_file_twice(ring, size)) ||
	    madvise(ring, 2 * size, MADV_DONTFORK)) {
		munmap(ring, 2 * size);
		return NULL;
	}
	return ring;
}
