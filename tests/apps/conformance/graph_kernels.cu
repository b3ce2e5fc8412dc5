// SPDX-License-Identifier: MIT
/* Kernels for the cases about graphs and about what a kernel shares with its program. */
#include <assert.h>
#include <stdio.h>

#include "graph_kernels.h"

extern "C" {

__managed__ uint32_t tally = FIRST_TALLY;

__global__ void double_tally(void)
{
	tally *= 2;
}

__global__ void sum_cells(struct cell *cell)
{
	for (uint32_t sum = 0; cell; cell = cell->next)
		cell->value = sum += cell->value;
}

__global__ void mix_boxed(struct boxed_word box)
{
	*box.word = *box.word * 31 + box.value;
}

__global__ void mix_boxed_at(const struct boxed_word *box)
{
	*box->word = *box->word * 31 + box->value;
}

__global__ void mix_at_sum(uint64_t base, uint64_t offset)
{
	uint32_t *word = (uint32_t *)(base + offset);

	*word = *word * 31 + 2;
}

/* Answers each question with its double, until it is asked 0. */
__global__ void converse(volatile struct dialogue *dialogue)
{
	for (uint32_t turn = 1, question = 1; question; turn++) {
		while (dialogue->asked != turn)
			__nanosleep(10000);
		__threadfence_system();
		question = dialogue->question;
		dialogue->answer = 2 * question;
		__threadfence_system();
		dialogue->answered = turn;
	}
}

__global__ void count_until(uint32_t *count, const volatile uint32_t *stop)
{
	while (!*stop)
		atomicAdd_system(count, 1);
}

__global__ void mix_each(uint32_t *words, uint32_t value, uint32_t count, uint32_t stride)
{
	for (uint64_t i = threadIdx.x; i < count; i += blockDim.x)
		words[i * stride] = words[i * stride] * 31 + value;
}

__global__ void choose(cudaGraphConditionalHandle condition, const uint32_t *choice)
{
	cudaGraphSetConditional(condition, *choice);
}

__global__ void count_down(cudaGraphConditionalHandle condition, uint32_t *left)
{
	cudaGraphSetConditional(condition, --*left);
}

__global__ void say(uint32_t number)
{
	printf("kernel %u says %s\n", number, "100% of it");
}

__global__ void insist(uint32_t number)
{
	assert(number == 0);
}
}
