// SPDX-License-Identifier: MIT
/* What calls cost when the program has many live objects. */
#include "gpu.h"
#include "sample.h"

#define FEW 100
#define MANY 100000
#define KERNELS_PER_MODULE FEW
#define CALLS_IN_A_RUN MANY
#define REPEATS 3

/* A run uses every live object of its kind in turn. */
struct live {
	unsigned int count;
	CUdeviceptr allocations[MANY];
	CUevent events[MANY];
	CUfunction kernels[MANY];
};

static void use_allocations(void *argument)
{
	const struct live *live = argument;

	for (uint32_t i = 0; i < CALLS_IN_A_RUN; i++)
		MUST(cuMemcpyHtoDAsync_v2, live->allocations[i % live->count], &i, sizeof(i),
		     gpu.stream);
	gpu_sync();
}

static void use_events(void *argument)
{
	const struct live *live = argument;

	for (uint32_t i = 0; i < CALLS_IN_A_RUN; i++)
		MUST(cuEventRecord, live->events[i % live->count], gpu.stream);
	gpu_sync();
}

static void use_kernels(void *argument)
{
	const struct live *live = argument;

	for (uint32_t i = 0; i < CALLS_IN_A_RUN; i++)
		gpu_launch(live->kernels[i % live->count], i);
	gpu_sync();
}

static void grow(struct live *live, unsigned int count)
{
	for (; live->count < count; live->count++) {
		MUST(cuMemAlloc_v2, &live->allocations[live->count], 256);
		MUST(cuEventCreate, &live->events[live->count], CU_EVENT_DISABLE_TIMING);
		if (live->count % KERNELS_PER_MODULE == 0)
			gpu_load_kernels(&live->kernels[live->count], KERNELS_PER_MODULE);
	}
}

void sample_scaling(void)
{
	static const struct {
		const char *name;
		void (*use)(void *live);
	} kinds[] = { { "allocations", use_allocations },
		      { "events", use_events },
		      { "kernels", use_kernels } };
	double with_few[ARRAY_SIZE(kinds)];
	static struct live live;

	grow(&live, FEW);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		with_few[i] = sample_time(kinds[i].use, &live, REPEATS);
	grow(&live, MANY);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		sample_print(sample_time(kinds[i].use, &live, REPEATS) / with_few[i],
			     "many_%s_x_few", kinds[i].name);
}
