// SPDX-License-Identifier: MIT
#include <pthread.h>

#include "base/thread.h"
#include "base/util.h"
#include "survey.h"

/* Well within the time that a client waits for its report. */
#define PATIENCE_SECONDS 4

/* Static, since a thread that is given up may still write to it. */
static struct {
	const struct host *host;
	uint64_t wanted;
	struct survey_gpu gpus[VGPU_MAX_HOST_GPUS];
} survey;

static void read_gpu(const uint8_t *uuid, struct survey_gpu *gpu)
{
	struct {
		unsigned long long total, free, used;
	} memory = { 0 }; /* nvmlMemory_t */
	struct {
		unsigned int gpu, memory;
	} load = { 0 }; /* nvmlUtilization_t */

	gpu->has_memory = !worker_read_nvml("nvmlDeviceGetMemoryInfo", uuid, &memory);
	gpu->free_memory = memory.free;
	gpu->has_load = !worker_read_nvml("nvmlDeviceGetUtilizationRates", uuid, &load);
	gpu->load = load.gpu;
}

static void *read_gpus(void *unused)
{
	for (unsigned int i = 0; i < survey.host->gpu_count; i++)
		if (survey.wanted & 1ULL << i)
			read_gpu(survey.host->gpus[i].uuid, &survey.gpus[i]);
	return NULL;
}

const struct survey_gpu *survey_take(const struct host *host, uint64_t gpus)
{
	pthread_t thread;

	survey.host = host;
	survey.wanted = gpus;
	if (pthread_create(&thread, NULL, read_gpus, NULL) ||
	    vgpu_thread_await(thread, vgpu_now_ns() + PATIENCE_SECONDS * NSEC_PER_SEC))
		return NULL;
	return survey.gpus;
}
