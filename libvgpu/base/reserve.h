/* SPDX-License-Identifier: MIT */
#ifndef VGPU_BASE_RESERVE_H
#define VGPU_BASE_RESERVE_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/*
 * Takes addresses, and no memory. It never replaces a mapping, but fails with EEXIST; and with
 * ENOMEM at the limit on addresses.
 */
static inline bool vgpu_reserve(uint64_t start, uint64_t size)
{
	/* Not mmap(), in which a sanitizer turns an address of its own into 0, and then dies. */
	long got =
		syscall(SYS_mmap, start, size, PROT_NONE,
			MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1L, 0L);

	if (got == -1 || (uint64_t)got == start)
		return got != -1;
	/* To valgrind, the address is only a hint. */
	syscall(SYS_munmap, got, size);
	errno = EEXIST;
	return false;
}

/* Whether nothing is mapped in the range. It may be larger than the limit on addresses. */
static inline bool vgpu_is_vacant(uint64_t start, uint64_t size)
{
	if (!vgpu_reserve(start, size))
		return errno == ENOMEM;
	syscall(SYS_munmap, start, size);
	return true;
}

/* Returns whether to go on. */
typedef bool vgpu_gap_visitor(uint64_t start, uint64_t size, void *argument);

/*
 * Visits the free ranges between two addresses, lowest first, but not the stack's room to grow.
 * False without /proc.
 */
bool vgpu_visit_gaps(uint64_t from, uint64_t to, vgpu_gap_visitor *visit, void *argument);

#endif
