// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>

#include "ptx_rig.h"

#define CHECKED_THREADS 1024
#define UNTOUCHED 0x5a5a5a5a5a5a5a5aULL
#define MAX_VARIABLES 16

struct rig rig;
static u64 seed;

int rig_reset(void **state)
{
	memset(&rig, 0, sizeof(rig));
	seed = 1;
	return 0;
}

u64 rig_random(void)
{
	u64 mixed = seed += 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
	mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
	return mixed ^ mixed >> 32;
}

u64 rig_integer(void)
{
	u64 value = rig_random(), nudge = rig_random() % 3 - 1;

	switch (rig_random() % 6) {
	case 0:
		return nudge;
	case 1:
		return (1ULL << ((8U << value % 4) - 1)) + nudge;
	case 2:
		return value % 70;
	case 3:
		return (s64)value >> rig_random() % 64;
	default:
		return value;
	}
}

static bool resolve(void *context, u64 address, struct ptx_range *range)
{
	*range = (struct ptx_range){ RIG_ADDRESS, RIG_BYTES, rig.bytes, !rig.read_only, false };
	return address - RIG_ADDRESS < RIG_BYTES;
}

static void print(void *context, int fd, const char *text, size_t length)
{
	size_t used = strlen(rig.printed);

	snprintf(rig.printed + used, sizeof(rig.printed) - used, "%.*s", (int)length, text);
}

/* What the tests load is where the fuzzer starts. */
static void save_seed(const char *text)
{
	const char *path = getenv("VGPU_TEST_SEEDS");
	FILE *file = path ? fopen(path, "ae") : NULL;

	if (file) {
		fwrite(text, strlen(text) + 1, 1, file);
		fclose(file);
	}
}

CUresult rig_load(struct ptx_program **program, const char *text)
{
	struct ptx_sources sources = { 0 };
	CUresult result = ptx_sources_add(&sources, text, SIZE_MAX, 80, &rig.error)
				  ?: ptx_program_create(program, &sources, &rig.error);

	save_seed(text);
	ptx_sources_free(&sources);
	return result;
}

static struct ptx_instance *instantiate(const struct ptx_program *program)
{
	u64 addresses[MAX_VARIABLES], used = RIG_BYTES / 2;
	struct ptx_instance *instance;

	if (program->variable_count > MAX_VARIABLES)
		return NULL;
	for (size_t i = 0; i < program->variable_count; i++) {
		addresses[i] = RIG_ADDRESS + used;
		used += ALIGN_UP(program->variables[i].size, 16);
	}
	instance = used <= RIG_BYTES ? ptx_instance_create(program, addresses) : NULL;
	for (size_t i = 0; instance && i < program->variable_count; i++)
		ptx_instance_initialize(instance, i, &rig.bytes[addresses[i] - RIG_ADDRESS]);
	return instance;
}

CUresult rig_launch(const struct ptx_program *program, u32 blocks, u32 threads)
{
	static const u64 params[DIV_ROUND_UP(PTX_MAX_PARAM_BYTES, sizeof(u64))] = { RIG_ADDRESS };
	static const struct ptx_hooks hooks = { .resolve = resolve, .print = print };
	struct ptx_instance *instance = instantiate(program);
	struct ptx_launch launch = {
		.instance = instance,
		.kernel = program->kernels,
		.params = params,
		.grid = { blocks, 1, 1 },
		.block = { threads, 1, 1 },
		.grid_workspace = rig.cooperative ? RIG_ADDRESS + RIG_BYTES - 8 : 0,
		.abort = &rig.abort,
		.hooks = &hooks,
	};
	CUresult result = instance ? ptx_run(&launch, 0, blocks, &(uint64_t){ 0 }, &rig.error)
				   : CUDA_ERROR_OUT_OF_MEMORY;

	ptx_instance_destroy(instance);
	return result;
}

CUresult rig_run(const char *declarations, const char *body, u32 blocks, u32 threads)
{
	struct ptx_program *program = NULL;
	CUresult result;
	char *text;

	assert_true(asprintf(&text,
			     RIG_HEADER
			     "%s\n.entry test(.param .u64 base) {"
			     ".reg .pred %%p<8>; .reg .b16 %%h<8>; .reg .b32 %%t, %%r<32>;"
			     ".reg .b64 %%base, %%mine, %%rd<8>; ld.param.u64 %%base, [base];"
			     "mov.u32 %%t, %%tid.x; mad.wide.u32 %%mine, %%t, 4, %%base;\n%s\n}",
			     declarations, body) > 0);
	result = rig_load(&program, text) ?: rig_launch(program, blocks, threads);
	ptx_program_destroy(program);
	free(text);
	return result;
}

/* In the last quarter of the warps, every fourth lane stays out. */
static bool stays_out(size_t thread)
{
	return (thread & 0x303) == 0x303;
}

static void run_statement(const char *statement, unsigned int bits)
{
	const char *result = bits == 64 ? "xd" : bits == 32 ? "rd" : "hd";
	char *body;

	assert_true(
		asprintf(&body,
			 ".reg .b16 ha, hb, hc, hd; .reg .b32 ra, rb, rc, rd;"
			 ".reg .b64 xa, xb, xc, xd; .reg .pred p, q;"
			 "mad.wide.u32 %%mine, %%t, 32, %%base;"
			 "ld.v2.b64 {xa, xb}, [%%mine]; ld.v2.b64 {xc, xd}, [%%mine+16];"
			 "mov.b64 {ra, _}, xa; mov.b64 {rb, _}, xb; mov.b64 {rc, _}, xc;"
			 "mov.b32 {ha, _}, ra; mov.b32 {hb, _}, rb; mov.b32 {hc, _}, rc;"
			 "ld.b32 rd, [%%mine+24]; ld.b16 hd, [%%mine+24];"
			 "and.b32 %%r0, %%t, 0x303; setp.eq.b32 %%p0, %%r0, 0x303; @%%p0 bra out;"
			 "%s; out: st.b%u [%%mine+24], %s;",
			 statement, bits, result) > 0);
	if (rig_run("", body, 1, CHECKED_THREADS))
		fail_msg("%s: %s", statement, rig.error.text);
	free(body);
}

void rig_check(const char *statement, unsigned int bits, u64 nan_above, u64 (*generate)(void),
	       u64 (*expect)(struct inputs in))
{
	u64 kept = UINT64_MAX >> (64 - bits);

	for (int round = 0; round < 4; round++) {
		for (size_t i = 0; i < 4 * CHECKED_THREADS; i++)
			rig.longs[i] = i % 4 == 3 ? UNTOUCHED : generate();
		run_statement(statement, bits);
		for (size_t thread = 0; thread < CHECKED_THREADS; thread++) {
			const u64 *slot = &rig.longs[4 * thread];
			struct inputs in = { slot[0], slot[1], slot[2] };
			u64 wanted = (stays_out(thread) ? UNTOUCHED : expect(in)) & kept;
			u64 got = slot[3] & kept;

			if (nan_above && (wanted & kept >> 1) > nan_above &&
			    (got & kept >> 1) > nan_above)
				continue;
			if (got != wanted)
				fail_msg("%s with %#lx, %#lx, %#lx gave %#lx, not %#lx", statement,
					 in.a, in.b, in.c, got, wanted);
		}
	}
}
