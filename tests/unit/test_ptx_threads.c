// SPDX-License-Identifier: MIT
/* Divergence, synchronisation and faults. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "ptx_rig.h"

#define ODD "and.b32 %r0, %t, 1; setp.ne.b32 %p0, %r0, 0;"

static void run(const char *declarations, const char *body, u32 blocks, u32 threads)
{
	if (rig_run(declarations, body, blocks, threads))
		fail_msg("%s", rig.error.text);
}

static void lanes_reconverge_wherever_the_text_puts_a_branch(void **state)
{
	run("",
	    ODD "@%p0 bra cold; join: activemask.b32 %r1; st.u32 [%mine], %r1; ret;"
		"cold: sub.u32 %r0, %r0, 1; setp.ne.u32 %p1, %r0, 0; @%p1 bra cold; bra join;",
	    1, 40);
	for (int thread = 0; thread < 40; thread++)
		assert_int_equal(rig.words[thread], thread < 32 ? 0xffffffff : 0xff);
}

static void a_lock_within_a_warp_makes_progress(void **state)
{
	run("",
	    "spin: atom.cas.b32 %r0, [%base], 0, 1; setp.ne.b32 %p0, %r0, 0; @%p0 bra spin;"
	    "ld.u32 %r1, [%base+4]; nanosleep.u32 1; add.u32 %r1, %r1, 1; st.u32 [%base+4], %r1;"
	    "st.release.gpu.u32 [%base], 0;",
	    2, 96);
	assert_int_equal(rig.words[1], 192);
}

static void threads_may_wait_for_later_ones(void **state)
{
	rig.words[70] = 1;
	run("",
	    "wait: ld.volatile.u32 %r0, [%mine+4]; setp.eq.u32 %p0, %r0, 0; @%p0 bra wait;"
	    "add.u32 %r0, %r0, 1; st.volatile.u32 [%mine], %r0;",
	    1, 70);
	assert_int_equal(rig.words[0], 71);
}

static void cooperative_blocks_may_wait_for_later_ones(void **state)
{
	rig.cooperative = true;
	run("",
	    "mov.b32 %r1, %envreg2; mov.b32 %r2, %envreg1; mov.b64 %rd0, {%r1, %r2};"
	    "red.add.u32 [%rd0], 1; wait: ld.acquire.gpu.u32 %r0, [%rd0];"
	    "setp.lt.u32 %p0, %r0, 200; @%p0 bra wait; red.add.u32 [%base], %r0;",
	    5, 40);
	assert_int_equal(rig.words[0], 200 * 200);
}

static void a_shuffle_joins_lanes_at_different_instructions(void **state)
{
	run("",
	    ODD "@%p0 bra other; add.u32 %r1, %t, 100; shfl.sync.bfly.b32 %r2, %r1, 1, 31, -1;"
		"st.u32 [%mine], %r2; ret;"
		"other: add.u32 %r3, %t, 200; shfl.sync.bfly.b32 %r4, %r3, 1, 31, -1;"
		"st.u32 [%mine], %r4;",
	    1, 32);
	for (int lane = 0; lane < 32; lane++)
		assert_int_equal(rig.words[lane], (lane ^ 1) + (lane & 1 ? 100 : 200));
}

static void threads_that_exit_hold_nobody_back(void **state)
{
	run("",
	    "setp.ge.u32 %p0, %t, 40; @%p0 bra late; vote.sync.ballot.b32 %r1, 1, -1;"
	    "bar.red.popc.u32 %r2, 0, !%p0; xor.b32 %r1, %r1, %r2; st.u32 [%mine], %r1; ret;"
	    "late: nanosleep.u32 1000; exit;",
	    1, 128);
	assert_int_equal(rig.words[0], 0xffffffff ^ 40);
	assert_int_equal(rig.words[39], 0xff ^ 40);
}

static void a_counted_barrier_orders_a_producer_and_a_consumer(void **state)
{
	run("",
	    "setp.ge.u32 %p0, %t, 64; @%p0 bra produce; setp.ge.u32 %p1, %t, 32; @%p1 bra end;"
	    "bar.sync 3, 64; ld.u32 %r1, [%mine+256]; st.u32 [%mine], %r1; bra end;"
	    "produce: st.u32 [%mine], %t; bar.arrive 3, 64; end: bar.sync 0;",
	    1, 96);
	for (int thread = 0; thread < 32; thread++)
		assert_int_equal(rig.words[thread], thread + 64);
}

static void *write_pairs(void *result)
{
	*(CUresult *)result =
		rig_run("",
			"mov.u64 %rd0, 0; again: add.u64 %rd0, %rd0, 1;"
			"st.relaxed.gpu.v2.u64 [%base], {%rd0, %rd0};"
			"ld.volatile.u32 %r0, [%base+64]; setp.eq.u32 %p0, %r0, 0; @%p0 bra again;",
			1, 32);
	return NULL;
}

static void a_watched_vector_is_never_seen_half_written(void **state)
{
	pthread_t writer;
	CUresult written;

	assert_int_equal(pthread_create(&writer, NULL, write_pairs, &written), 0);
	run("",
	    "mov.u32 %r0, 0; again: ld.relaxed.gpu.v2.u64 {%rd0, %rd1}, [%base];"
	    "setp.ne.u64 %p0, %rd0, %rd1; @%p0 st.u32 [%base+128], 1;"
	    "setp.ne.u64 %p0, %rd0, 0; @%p0 add.u32 %r0, %r0, 1;"
	    "setp.lt.u32 %p0, %r0, 200000; @%p0 bra again; st.volatile.u32 [%base+64], 1;",
	    1, 32);
	assert_int_equal(pthread_join(writer, NULL), 0);
	assert_int_equal(written, CUDA_SUCCESS);
	assert_int_equal(rig.words[32], 0);
}

enum {
	STEPS = 24,
	VALUES = 4,
	JUMPS = 20
};

struct step {
	unsigned int to, from, target;
	u32 factor, test;
};

static u32 walk(const struct step *steps, u32 thread)
{
	u32 values[VALUES] = { thread, 1, 2, 3 }, jumps = 0;

	for (unsigned int at = 0; at < STEPS;) {
		const struct step *step = &steps[at];

		values[step->to] += (values[step->from] ^ thread) * step->factor;
		at = values[step->to] & step->test && ++jumps < JUMPS ? step->target : at + 1;
	}
	return values[0] + values[1] + values[2] + values[3];
}

/* Irreducible loops included: they try the ranking, and the sharing of registers' places. */
static void random_control_flow_gives_each_thread_its_own_answer(void **state)
{
	for (int round = 0; round < 200; round++) {
		struct step steps[STEPS];
		size_t size;
		char *body;
		FILE *out = open_memstream(&body, &size);

		fputs(".reg .b32 x<24>; .reg .b64 y<24>; mov.u32 %r0, %t; mov.u32 %r1, 1;"
		      "mov.u32 %r2, 2; mov.u32 %r3, 3; mov.u32 %r8, 0;",
		      out);
		for (unsigned int i = 0; i < STEPS; i++) {
			struct step *step = &steps[i];

			*step = (struct step){ rig_random() % VALUES, rig_random() % VALUES,
					       rig_random() % (STEPS + 1), rig_random(),
					       rig_random() % 2 << rig_random() % 32 };
			fprintf(out,
				"L%u: xor.b32 x%u, %%r%u, %%t; mul.wide.u32 y%u, x%u, %u;"
				"cvt.u32.u64 x%u, y%u; add.u32 %%r%u, %%r%u, x%u;\n",
				i, i, step->from, i, i, step->factor, i, i, step->to, step->to, i);
			if (step->test)
				fprintf(out,
					"and.b32 x%u, %%r%u, %u; setp.ne.u32 %%p0, x%u, 0;"
					"@%%p0 add.u32 %%r8, %%r8, 1; setp.lt.and.u32 %%p0, %%r8, %d, %%p0;"
					"@%%p0 bra L%u;\n",
					i, step->to, step->test, i, JUMPS, step->target);
		}
		fputs("L24: add.u32 %r0, %r0, %r1; add.u32 %r0, %r0, %r2; add.u32 %r0, %r0, %r3;"
		      "activemask.b32 %r1; st.u32 [%mine], %r0; st.u32 [%mine+256], %r1;",
		      out);
		assert_int_equal(fclose(out), 0);
		run("", body, 1, 64);
		free(body);
		for (u32 thread = 0; thread < 64; thread++) {
			assert_int_equal(rig.words[thread], walk(steps, thread));
			assert_int_equal(rig.words[64 + thread], 0xffffffff);
		}
	}
}

static void faults_are_results_that_name_their_cause(void **state)
{
	static const struct {
		const char *body;
		CUresult result;
		const char *cause;
	} cases[] = {
		{ "ld.u32 %r0, [0];", CUDA_ERROR_ILLEGAL_ADDRESS, "read of generic address 0 " },
		{ "st.global.u32 [%mine+131000], 1;", CUDA_ERROR_ILLEGAL_ADDRESS,
		  "thread (18,0,0)" },
		{ "ld.u8 %r0, [%mine+-1];", CUDA_ERROR_ILLEGAL_ADDRESS, "PTX line 6," },
		{ "ld.u32 %r0, [%mine+130820];", CUDA_ERROR_ILLEGAL_ADDRESS, "thread (63,0,0)" },
		{ "st.u32 [%mine+2], 1;", CUDA_ERROR_MISALIGNED_ADDRESS, "thread (0,0,0)" },
		{ "ld.u64 %rd0, [%mine];", CUDA_ERROR_MISALIGNED_ADDRESS, "thread (1,0,0)" },
		{ "ld.v2.u32 {%r0, %r1}, [%base+4];", CUDA_ERROR_MISALIGNED_ADDRESS, "8-byte" },
		{ ".shared .b8 s[256]; st.shared.u8 [s+256], 1;", CUDA_ERROR_ILLEGAL_ADDRESS,
		  "shared" },
		{ "ld.shared.u8 %r0, [0];", CUDA_ERROR_ILLEGAL_ADDRESS, "shared" },
		{ ".local .b32 l; st.local.u32 [l+4], 1;", CUDA_ERROR_ILLEGAL_ADDRESS, "local" },
		{ "ld.param.u32 %r0, [base+4096];", CUDA_ERROR_ILLEGAL_ADDRESS, "parameter" },
		{ "cvta.param.u64 %rd0, base; st.u8 [%rd0], 1;", CUDA_ERROR_ILLEGAL_ADDRESS,
		  "write" },
		{ ".local .b32 l; cvta.local.u64 %rd0, l; red.add.u32 [%rd0], 1;",
		  CUDA_ERROR_INVALID_ADDRESS_SPACE, "local" },
		{ "tex.1d.v4.u32.s32 {%r0, %r1, %r2, %r3}, [%base, {%t}];",
		  CUDA_ERROR_ILLEGAL_ADDRESS, "texture" },
		{ "call %base, (), prototype;", CUDA_ERROR_INVALID_PC, "0x10000" },
		{ "call forever;", CUDA_ERROR_HARDWARE_STACK_ERROR, "stack" },
		{ "trap;", CUDA_ERROR_LAUNCH_FAILED, "trap" },
		{ "bar.sync 16;", CUDA_ERROR_ILLEGAL_INSTRUCTION, "barrier 16" },
		{ "bar.sync 0, 128;", CUDA_ERROR_LAUNCH_FAILED, "deadlock" },
		{ ODD "@%p0 bar.warp.sync -1; bar.sync 0;", CUDA_ERROR_LAUNCH_FAILED, "deadlock" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		if (rig_run(".func forever() { call forever; }", cases[i].body, 1, 64) !=
			    cases[i].result ||
		    !strstr(rig.error.text, cases[i].cause))
			fail_msg("%s: %s", cases[i].body, rig.error.text);
}

static void read_only_memory_is_not_written(void **state)
{
	rig.read_only = true;
	assert_int_equal(rig_run("", "ld.u32 %r0, [%mine];", 1, 32), CUDA_SUCCESS);
	assert_int_equal(rig_run("", "st.u32 [%mine], 1;", 1, 32), CUDA_ERROR_ILLEGAL_ADDRESS);
	assert_int_equal(rig.words[0], 0);
}

static void an_idle_lane_does_not_fault(void **state)
{
	run("", ODD "selp.b64 %rd0, 1, %mine, %p0; @!%p0 st.u32 [%rd0], 7;", 1, 32);
	assert_int_equal(rig.words[30], 7);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(lanes_reconverge_wherever_the_text_puts_a_branch),
		rig_test(a_lock_within_a_warp_makes_progress),
		rig_test(threads_may_wait_for_later_ones),
		rig_test(cooperative_blocks_may_wait_for_later_ones),
		rig_test(a_shuffle_joins_lanes_at_different_instructions),
		rig_test(threads_that_exit_hold_nobody_back),
		rig_test(a_counted_barrier_orders_a_producer_and_a_consumer),
		rig_test(a_watched_vector_is_never_seen_half_written),
		rig_test(random_control_flow_gives_each_thread_its_own_answer),
		rig_test(faults_are_results_that_name_their_cause),
		rig_test(read_only_memory_is_not_written),
		rig_test(an_idle_lane_does_not_fault),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
