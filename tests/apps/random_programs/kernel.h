/* SPDX-License-Identifier: MIT */
/* The arguments of the one kernel that all programs launch. */
#ifndef VGPU_TESTS_RANDOM_KERNEL_H
#define VGPU_TESTS_RANDOM_KERNEL_H

#include <stdint.h>

#define KERNEL_THREADS 32
#define MAX_PHASES 3
#define SMALL_VARIABLE 1400
#define LARGE_VARIABLE 13000

enum origin {
	NOWHERE,
	AT_POINTER,
	AT_LOADED_POINTER, /* the pointer is to another, in memory */
	AT_SMALL_VARIABLE,
	AT_LARGE_VARIABLE,
};

struct operand {
	uint64_t pointer;
	int32_t offset;
	uint16_t stride;
	uint16_t origin;
};

/* Waits for a flag, does what struct op describes, and sets a flag. Each is optional. */
struct phase {
	struct operand wait, to, from, set;
	uint32_t *seen; /* gains the weight of each byte that is read */
	uint32_t count;
	uint8_t value, slope;
};

struct phases {
	struct phase each[MAX_PHASES];
	uint32_t count;
	uint64_t patience_ns;
};

#define WEIGHT(byte, index) (((uint32_t)(byte) + 1) * ((uint32_t)(index)*2654435762U + 1))

#endif
