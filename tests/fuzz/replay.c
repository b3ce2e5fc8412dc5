// SPDX-License-Identifier: MIT
/* Runs a target once on each file named, with no need for clang. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuzz.h"

/* The input ends at a page that cannot be read. */
static void replay(const char *path)
{
	FILE *file = fopen(path, "re");
	size_t page = getpagesize(), size, room;
	struct stat status;
	uint8_t *pages;

	fuzz_assert(file && !fstat(fileno(file), &status));
	size = status.st_size;
	room = ALIGN_UP(size, page);
	pages = mmap(NULL, room + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	fuzz_assert(!mprotect(pages, room, PROT_READ | PROT_WRITE));
	fuzz_assert(fread(pages + room - size, 1, size, file) == size);
	fclose(file);

	LLVMFuzzerTestOneInput(pages + room - size, size);
	munmap(pages, room + page);
}

int main(int argc, char **argv)
{
	if (LLVMFuzzerInitialize)
		LLVMFuzzerInitialize(&argc, &argv);
	for (int i = 1; i < argc; i++) {
		replay(argv[i]);
		printf("ok %s\n", argv[i]);
		fflush(stdout);
	}
	return 0;
}
