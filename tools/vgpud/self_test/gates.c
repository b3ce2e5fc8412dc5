// SPDX-License-Identifier: MIT
/* A stream and a thread take turns at a word through a gate, as in a pinned copy. */
#include <unistd.h>

#include "base/thread.h"
#include "step.h"
#include "tools/vgpud/worker/copy/gate.h"

/* Long enough for a stream that is not held to get past. */
#define HOLD_US 3000
#define BEFORE 7
#define AFTER 8

struct turns {
	struct gate gate;
	CUstream other;
	CUdeviceptr others_word;
};

static void await(struct gate *gate, uint32_t step, const char *what)
{
	step_begin_call(what);
	if (!gate_await(gate, step))
		step_fail(gate->fault);
}

/* In a thread of its own, since a driver may keep the caller that queues the wait. */
static void *take_turns(void *argument)
{
	struct turns *turns = argument;

	await(&turns->gate, 1, "a stream's way to a gate");
	if (rig.staging[1] != BEFORE)
		step_wrong("a stream's report overtook its download");
	usleep(HOLD_US);
	if (!findings.needs_host_gates) {
		MUST(cuCtxSetCurrent, rig.context);
		MUST(cuMemsetD8Async, turns->others_word, 0, 1, turns->other);
		step_begin_call("a stream beside a held one");
		driver.cuStreamSynchronize(turns->other);
	}
	rig.staging[0] = AFTER;
	gate_open(&turns->gate, 1);
	await(&turns->gate, 2, "a stream's way from a gate");
	return NULL;
}

void step_gates(void)
{
	struct turns turns;
	pthread_t thread;
	CUresult result;

	MUST(cuStreamCreate, &turns.other, CU_STREAM_NON_BLOCKING);
	MUST(cuMemAlloc_v2, &turns.others_word, 1);
	result = gate_create(&turns.gate);
	if (result)
		step_fail(result);
	rig_upload(rig.word, BEFORE);
	MUST(cuMemcpyDtoHAsync_v2, (void *)&rig.staging[1], rig.word, sizeof(uint32_t), rig.stream);
	if (vgpu_thread_create(&thread, "vgpu-test-lane", take_turns, &turns))
		step_fail(CUDA_ERROR_OPERATING_SYSTEM);

	gate_enqueue_report(&turns.gate, rig.stream, 1);
	gate_enqueue_wait(&turns.gate, rig.stream, 1);
	result = driver.cuMemcpyHtoDAsync_v2(rig.word, (void *)rig.staging, sizeof(uint32_t),
					     rig.stream);
	gate_enqueue_report(&turns.gate, rig.stream, 2);
	pthread_join(thread, NULL);
	if (result || turns.gate.fault)
		step_fail(result ?: turns.gate.fault);
	if (rig_download(rig.word) != AFTER)
		step_wrong("a stream went through a gate that was shut");
}

void step_host_gates(void)
{
	if (rig.round->results[STEP_GATES].outcome == PASSED) {
		step_note(SKIPPED, "not needed");
		return;
	}
	findings.needs_host_gates = true;
	step_gates();
}
