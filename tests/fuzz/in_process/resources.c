// SPDX-License-Identifier: MIT
/* Notes what the subjects take, since they leave it to the end of their process. */
#include <fcntl.h>
#include <search.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "in_process.h"

/* A twin's shadow is one, and comparing a larger would take seconds. */
#define LARGEST_BLOCK (32 * MIB)
#define MAX_BLOCKS (1 << 20)
#define MAX_TREES 256
#define MAX_MAPPINGS 65536
#define MAX_DESCRIPTORS 1024
#define SYSCALL_ARGUMENTS 6

struct mapping {
	char *start, *end;
};

static void *blocks[MAX_BLOCKS], **trees[MAX_TREES];
static struct mapping mappings[MAX_MAPPINGS];
static int descriptors[MAX_DESCRIPTORS];
static size_t block_count, tree_count, mapping_count, descriptor_count;

#define ADD(array, count, item)                                                                    \
	(({ fuzz_assert((count) < ARRAY_SIZE(array)); }), (array)[(count)++] = (item))

/* What was taken last mostly goes first. */
#define REMOVE(array, count, item)                                                                 \
	for (size_t i = (count); i--;) {                                                           \
		if ((array)[i] == (item)) {                                                        \
			(array)[i] = (array)[--(count)];                                           \
			break;                                                                     \
		}                                                                                  \
	}

static void *note_block(void *block)
{
	return block ? ADD(blocks, block_count, block) : NULL;
}

static void forget_pages(char *start, size_t size)
{
	char *end = start + ALIGN_UP(size, getpagesize());

	for (size_t i = mapping_count; i--;) {
		struct mapping old = mappings[i];

		if (old.end <= start || end <= old.start)
			continue;
		mappings[i] = mappings[--mapping_count];
		if (old.start < start)
			ADD(mappings, mapping_count, ((struct mapping){ old.start, start }));
		if (end < old.end)
			ADD(mappings, mapping_count, ((struct mapping){ end, old.end }));
	}
}

static void *note_pages(char *start, size_t size)
{
	if (start != MAP_FAILED) {
		forget_pages(start, size);
		ADD(mappings, mapping_count,
		    ((struct mapping){ start, start + ALIGN_UP(size, getpagesize()) }));
	}
	return start;
}

static int note_descriptor(int fd)
{
	return fd < 0 ? fd : ADD(descriptors, descriptor_count, fd);
}

static void keep(void *key)
{
}

void resources_release(void)
{
	while (tree_count)
		tdestroy(*trees[--tree_count], keep);
	while (block_count)
		free(blocks[--block_count]);
	for (; mapping_count; mapping_count--) {
		const struct mapping *last = &mappings[mapping_count - 1];

		munmap(last->start, last->end - last->start);
	}
	while (descriptor_count)
		close(descriptors[--descriptor_count]);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
WRAP(void *, malloc, size_t size)
{
	return note_block(malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
	return size && count > LARGEST_BLOCK / size ? NULL : note_block(calloc(count, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
	return note_block(aligned_alloc(alignment, size));
}

WRAP(char *, strndup, const char *text, size_t length)
{
	return note_block(strndup(text, length));
}

WRAP(void, free, void *block)
{
	if (block)
		REMOVE(blocks, block_count, block)
	free(block);
}

WRAP(void *, reallocarray, void *block, size_t count, size_t size)
{
	void *moved;

	if (block)
		REMOVE(blocks, block_count, block)
	moved = reallocarray(block, count, size);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that fails to grow stays */
	note_block(moved || !count || !size ? moved : block);
	return moved;
}

WRAP(void *, realloc, void *block, size_t size)
{
	return __wrap_reallocarray(block, 1, size);
}

/* libc allocates the nodes. A tree that is destroyed is a local one, and is not noted for long. */
WRAP(void *, tsearch, const void *key, void **root, __compar_fn_t compare)
{
	REMOVE(trees, tree_count, root)
	ADD(trees, tree_count, root);
	return tsearch(key, root, compare);
}

WRAP(void, tdestroy, void *tree, void (*destroy)(void *key))
{
	for (size_t i = tree_count; tree && i--;)
		if (*trees[i] == tree)
			trees[i] = trees[--tree_count];
	tdestroy(tree, destroy);
}

WRAP(void *, mmap, void *hint, size_t size, int protection, int flags, int fd, off_t offset)
{
	return note_pages(mmap(hint, size, protection, flags, fd, offset), size);
}

WRAP(void *, mremap, void *old, size_t old_size, size_t size, int flags, void *place)
{
	void *moved = mremap(old, old_size, size, flags, place);

	if (moved != MAP_FAILED)
		forget_pages(old, old_size);
	return note_pages(moved, size);
}

WRAP(int, munmap, void *start, size_t size)
{
	if (munmap(start, size))
		return -1;
	forget_pages(start, size);
	return 0;
}

WRAP(long, syscall, long number, ...)
{
	long a[SYSCALL_ARGUMENTS], result;
	va_list list;

	va_start(list, number);
	for (int i = 0; i < SYSCALL_ARGUMENTS; i++)
		a[i] = va_arg(list, long);
	va_end(list);
	result = syscall(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (number == SYS_mmap)
		note_pages((char *)result, a[1]);
	else if (number == SYS_munmap && !result)
		forget_pages((char *)a[0], a[1]);
	else if (number == SYS_userfaultfd)
		note_descriptor((int)result);
	return result;
}

WRAP(int, memfd_create, const char *name, unsigned int flags)
{
	return note_descriptor(memfd_create(name, flags));
}

WRAP(int, open, const char *path, int flags, mode_t mode)
{
	return note_descriptor(open(path, flags, mode));
}

WRAP(int, fcntl, int fd, int command, long argument)
{
	int result = fcntl(fd, command, argument);

	return command == F_DUPFD_CLOEXEC ? note_descriptor(result) : result;
}

WRAP(int, close, int fd)
{
	REMOVE(descriptors, descriptor_count, fd)
	return close(fd);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
