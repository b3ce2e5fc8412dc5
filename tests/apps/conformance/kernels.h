/* SPDX-License-Identifier: MIT */
/* What kernels.cu and its callers agree on. */
#ifndef VGPU_TESTS_KERNELS_H
#define VGPU_TESTS_KERNELS_H

#include <stdint.h>

enum hold_state {
	HOLD_SHUT,
	HOLD_RELEASED,
	HOLD_EXPIRED
};

#define BOUNDED_THREADS 64

/* With the pointer before them, the most that a launch can carry: 32,764 bytes. */
#define MANY_WORDS 8189

struct many_words {
	uint32_t words[MANY_WORDS];
};

/* The parameters of echo(), laid out as a launch buffer holds them. */
struct echo_parameters {
	uint64_t out;
	uint8_t byte;
	uint64_t wide;
	uint16_t half;
	double real;
	uint32_t word;
};

#define ECHO_VALUES 5

/* kernels.cu, compiled; images.c embeds them. */
extern const char image_ptx[], image_plain[], image_zstd[], image_lz4[];

#endif
