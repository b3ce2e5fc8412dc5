/* SPDX-License-Identifier: MIT */
/* Runs PTX text on the engine, with one buffer for a device. */
#ifndef VGPU_TESTS_PTX_RIG_H
#define VGPU_TESTS_PTX_RIG_H

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "cpu/ptx/text/arena.h"

#include <cmocka.h>

#define RIG_HEADER ".version 8.0\n.target sm_80\n.address_size 64\n"
/* Unlike the buffer's own, so that an address used without translation crashes. */
#define RIG_ADDRESS 0x10000ULL
#define RIG_BYTES (128 * KIB)

struct rig {
	union {
		_Alignas(16) u8 bytes[RIG_BYTES];
		u32 words[RIG_BYTES / sizeof(u32)];
		u64 longs[RIG_BYTES / sizeof(u64)];
	};
	bool read_only;
	bool cooperative;
	atomic_bool abort;
	char printed[1024];
	struct vgpu_error error;
};

extern struct rig rig;

/* What a statement finds in %a, %b and %c. */
struct inputs {
	u64 a;
	u64 b;
	u64 c;
};

int rig_reset(void **state);
u64 rig_random(void);
/* Often an edge case of some width. */
u64 rig_integer(void);

CUresult rig_load(struct ptx_program **program, const char *text);
/* Runs the first kernel, with RIG_ADDRESS for a parameter. Variables take the buffer's top half. */
CUresult rig_launch(const struct ptx_program *program, u32 blocks, u32 threads);
/*
 * Wraps @body in a kernel. It finds its thread's index in %t, RIG_ADDRESS in %base and the address
 * of word %t in %mine, and has %p<8>, %h<8>, %r<32> and %rd<8>.
 */
CUresult rig_run(const char *declarations, const char *body, u32 blocks, u32 threads);

/*
 * Checks that @statement leaves @expect's answer, of @bits, in its result for many inputs, and in
 * no lane that branches around it. The 16, 32 and 64-bit registers are ha, ra and xa; likewise b, c
 * and the result d. p and q are predicates. @nan_above is the format's infinity, if all NaNs match.
 */
void rig_check(const char *statement, unsigned int bits, u64 nan_above, u64 (*generate)(void),
	       u64 (*expect)(struct inputs in));

/* In a list of cases, which is expanded once to define references and once to check them. */
#define RIG_REFERENCE(name, statement, bits, expression)                                           \
	static u64 name(struct inputs in)                                                          \
	{                                                                                          \
		__attribute__((unused)) u64 a = in.a, b = in.b, c = in.c;                          \
                                                                                                   \
		return (expression);                                                               \
	}

#define rig_test(function) cmocka_unit_test_setup(function, rig_reset)

#endif
