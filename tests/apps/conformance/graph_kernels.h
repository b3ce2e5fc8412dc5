/* SPDX-License-Identifier: MIT */
/* What graph_kernels.cu and its callers agree on. */
#ifndef VGPU_TESTS_GRAPH_KERNELS_H
#define VGPU_TESTS_GRAPH_KERNELS_H

#include <stdint.h>

#define FIRST_TALLY 40

struct cell {
	struct cell *next;
	uint32_t value;
};

struct boxed_word {
	uint32_t value;
	uint32_t *word;
};

/* Each flag lies before the word that it announces. */
struct dialogue {
	uint32_t asked, answered;
	uint32_t apart[30];
	uint32_t question, answer;
};

#endif
