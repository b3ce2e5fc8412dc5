// SPDX-License-Identifier: MIT
/*
 * Floating-point instructions. The references compute in long double, rounded to odd, and then
 * round to the format by scaling, which has nothing in common with the engine's way.
 */
#include <fenv.h>
#include <math.h>
#include <stdio.h>

#include "ptx_rig.h"

typedef long double real;

struct format {
	int fraction_bits;
	int exponent_bits;
};

static const struct format f16 = { 10, 5 }, bf16 = { 7, 8 }, f32 = { 23, 8 }, f64 = { 52, 11 };

static const char *const mode_names[] = { "rn", "rz", "rm", "rp" };
static real (*const mode_functions[])(real) = { rintl, truncl, floorl, ceill };
static int mode;
static const struct format *input_format; /* or NULL for integers */

static u64 infinity(struct format format)
{
	return ((1ULL << format.exponent_bits) - 1) << format.fraction_bits;
}

static u64 sign_bit(struct format format)
{
	return 1ULL << (format.exponent_bits + format.fraction_bits);
}

/* Of the last place of a subnormal. */
static int least_exponent(struct format format)
{
	return 2 - (1 << (format.exponent_bits - 1)) - format.fraction_bits;
}

static real value(u64 bits, struct format format)
{
	u64 magnitude = bits & (sign_bit(format) - 1);
	u64 scale = MAX(magnitude >> format.fraction_bits, 1) - 1;
	real result =
		ldexpl(magnitude - (scale << format.fraction_bits), least_exponent(format) + scale);

	if (magnitude >= infinity(format))
		result = magnitude == infinity(format) ? INFINITY : NAN;
	return bits & sign_bit(format) ? -result : result;
}

static u64 encode(real x, struct format format)
{
	u64 sign = signbit(x) ? sign_bit(format) : 0;
	int last_place;
	real bits;

	if (!isfinite(x) || x == 0)
		return sign | (x == 0 ? 0 : infinity(format) + !!isnan(x));
	last_place = MAX(ilogbl(x) - format.fraction_bits, least_exponent(format));
	bits = fabsl(mode_functions[mode](ldexpl(x, -last_place))) +
	       ldexpl(last_place - least_exponent(format), format.fraction_bits);
	if (bits < infinity(format))
		return sign | (u64)bits;
	return sign | (infinity(format) - (mode_functions[mode](copysignl(0.75, x)) == 0));
}

enum operation {
	FUSED,
	DIVIDE,
	ROOT
};

static real evaluate(enum operation operation, volatile real a, volatile real b, volatile real c,
		     int rounding)
{
	volatile real result;

	fesetround(rounding);
	result = operation == FUSED ? fmal(a, b, c) : operation == DIVIDE ? a / b : sqrtl(a);
	fesetround(FE_TONEAREST);
	return result;
}

static real to_odd(enum operation operation, real a, real b, real c)
{
	real down = evaluate(operation, a, b, c, FE_DOWNWARD);
	real up = evaluate(operation, a, b, c, FE_UPWARD);
	u64 significand;

	/* An exact zero takes its sign from the mode. */
	if (down == up)
		return mode_functions[mode] == floorl ? down : up;
	memcpy(&significand, &down, sizeof(significand));
	return significand & 1 ? down : up;
}

static real sum(real a, real b)
{
	return to_odd(FUSED, a, 1, b);
}

static real product(real a, real b)
{
	return a == 0 || b == 0 ? a * b : to_odd(FUSED, a, b, 0);
}

static u64 flush(u64 bits, struct format format)
{
	return bits & infinity(format) ? bits : bits & sign_bit(format);
}

static real saturate(real x)
{
	return x > 1 ? 1 : x > 0 ? x : 0;
}

static real least(real a, real b)
{
	return a == b && signbit(a) ? a : a == b ? b : fminl(a, b);
}

static u64 to_integer(real x, real low, real high, u64 from_nan)
{
	x = mode_functions[mode](x);
	return isnan(x) ? from_nan : (u64)(__int128)fminl(fmaxl(x, low), high);
}

/* Short fractions make ties, and middling exponents make cancellations. */
static u64 random_float(struct format format)
{
	u64 top = (1ULL << format.exponent_bits) - 1, fraction = rig_integer();
	u64 exponents[] = { 0,
			    1,
			    top,
			    top - 1,
			    rig_random() & top,
			    top / 2 + rig_random() % 16 - 8,
			    top / 2 + rig_random() % 16 - 8,
			    (top / 2 + rig_random() % 96 - 28) & top };

	fraction <<= rig_random() % 2 * (rig_random() % format.fraction_bits);
	return (rig_random() & sign_bit(format)) |
	       exponents[rig_random() % ARRAY_SIZE(exponents)] << format.fraction_bits |
	       (fraction & ((1ULL << format.fraction_bits) - 1));
}

static u64 generate(void)
{
	if (!input_format)
		return rig_integer();
	if (sign_bit(*input_format) > UINT16_MAX)
		return random_float(*input_format);
	return random_float(*input_format) << 16 | random_float(*input_format);
}

#define A value(a, *input_format)
#define B value(b, *input_format)
#define C value(c, *input_format)
#define FLUSHED(bits) value(flush(bits, *input_format), *input_format)
#define TEST(comparison) comparison "; selp.u32 rd, 1, 0, p"
#define INTEGER(bits) (&(struct format){ (bits)-1, 0 })

/* A statement with %s is checked in each rounding mode. */
/* clang-format off */
#define ORDINARY(X, f, r, m) \
	X(add_##f, "add." m "." #f " " r "d, " r "a, " r "b", &(f), &(f), encode(sum(A, B), f)) \
	X(sub_##f, "sub." m "." #f " " r "d, " r "a, " r "b", &(f), &(f), encode(sum(A, -B), f)) \
	X(mul_##f, "mul." m "." #f " " r "d, " r "a, " r "b", &(f), &(f), encode(product(A, B), f)) \
	X(fma_##f, "fma." m "." #f " " r "d, " r "a, " r "b, " r "c", &(f), &(f), \
	  encode(to_odd(FUSED, A, B, C), f)) \
	X(min_##f, "min." #f " " r "d, " r "a, " r "b", &(f), &(f), encode(least(A, B), f)) \
	X(max_##f, "max." #f " " r "d, " r "a, " r "b", &(f), &(f), encode(-least(-A, -B), f)) \
	X(abs_##f, "abs." #f " " r "d, " r "a", &(f), &(f), encode(fabsl(A), f)) \
	X(neg_##f, "neg." #f " " r "d, " r "a", &(f), &(f), encode(-A, f)) \
	X(whole_##f, "cvt.%si." #f "." #f " " r "d, " r "a", &(f), &(f), \
	  encode(mode_functions[mode](A), f)) \
	X(lt_##f, TEST("setp.lt." #f " p, " r "a, " r "b"), INTEGER(32), &(f), A < B) \
	X(ne_##f, TEST("setp.ne." #f " p, " r "a, " r "b"), INTEGER(32), &(f), islessgreater(A, B)) \
	X(geu_##f, TEST("setp.geu." #f " p, " r "a, " r "b"), INTEGER(32), &(f), !(A < B)) \
	X(equ_##f, TEST("setp.equ." #f " p, " r "a, " r "b"), INTEGER(32), &(f), !islessgreater(A, B)) \
	X(nan_##f, TEST("setp.nan." #f " p, " r "a, " r "b"), INTEGER(32), &(f), isunordered(A, B)) \
	X(s32_to_##f, "cvt.%s." #f ".s32 " r "d, ra", &(f), NULL, encode((s32)a, f)) \
	X(u32_to_##f, "cvt.%s." #f ".u32 " r "d, ra", &(f), NULL, encode((u32)a, f)) \
	X(s16_to_##f, "cvt.%s." #f ".s16 " r "d, ha", &(f), NULL, encode((s16)a, f)) \
	X(s64_to_##f, "cvt.%s." #f ".s64 " r "d, xa", &(f), NULL, encode((s64)a, f)) \
	X(u64_to_##f, "cvt.%s." #f ".u64 " r "d, xa", &(f), NULL, encode(a, f)) \
	X(f32_to_##f, "cvt.%s." #f ".f32 " r "d, ra", &(f), &f32, encode(A, f)) \
	X(f64_to_##f, "cvt.%s." #f ".f64 " r "d, xa", &(f), &f64, encode(A, f)) \
	X(f##_widened, "cvt.f64." #f " xd, " r "a", &f64, &(f), encode(A, f64)) \
	X(f##_to_s32, "cvt.%si.s32." #f " rd, " r "a", INTEGER(32), &(f), \
	  to_integer(A, INT32_MIN, INT32_MAX, input_format == &f64 ? 1U << 31 : 0)) \
	X(f##_to_u16, "cvt.%si.u16." #f " hd, " r "a", INTEGER(16), &(f), \
	  to_integer(A, 0, UINT16_MAX, input_format == &f64 ? 1U << 15 : 0)) \
	X(f##_to_s64, "cvt.%si.s64." #f " xd, " r "a", INTEGER(64), &(f), \
	  to_integer(A, INT64_MIN, INT64_MAX, 1ULL << 63)) \
	X(f##_to_u64, "cvt.%si.u64." #f " xd, " r "a", INTEGER(64), &(f), \
	  to_integer(A, 0, UINT64_MAX, 1ULL << 63))

#define FULL(X, f, r) \
	ORDINARY(X, f, r, "%s") \
	X(div_##f, "div.%s." #f " " r "d, " r "a, " r "b", &(f), &(f), encode(to_odd(DIVIDE, A, B, 0), f)) \
	X(rcp_##f, "rcp.%s." #f " " r "d, " r "a", &(f), &(f), encode(to_odd(DIVIDE, 1, A, 0), f)) \
	X(sqrt_##f, "sqrt.%s." #f " " r "d, " r "a", &(f), &(f), encode(to_odd(ROOT, A, 0, 0), f)) \
	X(copysign_##f, "copysign." #f " " r "d, " r "a, " r "b", &(f), &(f), encode(copysignl(B, A), f)) \
	X(finite_##f, TEST("testp.finite." #f " p, " r "a"), INTEGER(32), &(f), !!isfinite(A)) \
	X(tiny_##f, TEST("testp.subnormal." #f " p, " r "a"), INTEGER(32), &(f), A != 0 && FLUSHED(a) == 0)

#define CASES(X) \
	FULL(X, f32, "r") FULL(X, f64, "x") ORDINARY(X, f16, "h", "rn") ORDINARY(X, bf16, "h", "rn") \
	X(add_ftz, "add.%s.ftz.f32 rd, ra, rb", &f32, &f32, \
	  flush(encode(sum(FLUSHED(a), FLUSHED(b)), f32), f32)) \
	X(mul_ftz, "mul.ftz.f16 hd, ha, hb", &f16, &f16, \
	  flush(encode(product(FLUSHED(a), FLUSHED(b)), f16), f16)) \
	X(eq_ftz, TEST("setp.eq.ftz.f32 p, ra, rb"), INTEGER(32), &f32, FLUSHED(a) == FLUSHED(b)) \
	X(floor_ftz, "cvt.%si.ftz.s32.f32 rd, ra", INTEGER(32), &f32, \
	  to_integer(FLUSHED(a), INT32_MIN, INT32_MAX, 0)) \
	X(add_sat, "add.sat.f32 rd, ra, rb", &f32, &f32, encode(saturate(sum(A, B)), f32)) \
	X(cvt_sat, "cvt.sat.f64.f64 xd, xa", &f64, &f64, encode(saturate(A), f64)) \
	X(max_nan, "max.NaN.f32 rd, ra, rb", &f32, &f32, \
	  encode(isunordered(A, B) ? NAN : -least(-A, -B), f32)) \
	X(one_nan, "sqrt.rn.f32 rd, 0fbf800000", INTEGER(32), &f32, 0x7fffffff) \
	X(literals, "fma.rn.f64 xd, xa, -1.5e1, 0d3ff8000000000000", &f64, &f64, \
	  encode(to_odd(FUSED, A, -15, 1.5), f64)) \
	X(upper_half, "sub.f16x2 rd, ra, rb; mov.b32 {_, hd}, rd", &f16, &f16, \
	  encode(sum(value(a >> 16, f16), -value(b >> 16, f16)), f16)) \
	X(lower_half, "fma.rn.bf16x2 rd, ra, rb, rc; mov.b32 {hd, _}, rd", &bf16, &bf16, \
	  encode(to_odd(FUSED, A, B, C), bf16)) \
	X(pack_relu, "cvt.rn.relu.f16x2.f32 rd, ra, rb; mov.b32 {_, hd}, rd", &f16, &f32, \
	  encode(A <= 0 ? 0 : A, f16)) \
	X(set_pair, "set.gt.f16x2.f16x2 rd, ra, rb", INTEGER(32), &f16, \
	  (A > B) * 0x3c00 + (value(a >> 16, f16) > value(b >> 16, f16)) * 0x3c000000) \
	X(set_float, "set.le.f32.f64 rd, xa, xb", &f32, &f64, encode(A <= B, f32)) \
	X(atomic_half, "st.b16 [%%mine+24], ha; red.add.noftz.f16 [%%mine+24], hb; ld.b16 hd, [%%mine+24]", \
	  &f16, &f16, encode(sum(A, B), f16))
/* clang-format on */

#define REFERENCE(name, statement, result, input, expression)                                      \
	RIG_REFERENCE(name, statement, 0, expression)
#define ROW(name, statement, result, input, expression) { statement, result, input, name },

CASES(REFERENCE)

static const struct {
	const char *statement;
	const struct format *result;
	const struct format *input;
	u64 (*expect)(struct inputs in);
} cases[] = { CASES(ROW) };

static void exact_instructions_round_correctly(void **state)
{
	char statement[256];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		struct format result = *cases[i].result;

		input_format = cases[i].input;
		for (mode = 0; mode < (strstr(cases[i].statement, "%s") ? 4 : 1); mode++) {
			snprintf(statement, sizeof(statement), cases[i].statement,
				 mode_names[mode]);
			rig_check(statement, result.exponent_bits + result.fraction_bits + 1,
				  infinity(result), generate, cases[i].expect);
		}
	}
	mode = 0;
}

static real inverse_root(real x)
{
	return 1 / sqrtl(x);
}

static void approximations_are_within_two_units(void **state)
{
	static const struct {
		const char *name;
		real (*exact)(real);
	} functions[] = { { "sin", sinl },  { "cos", cosl },   { "lg2", log2l },
			  { "ex2", exp2l }, { "tanh", tanhl }, { "rsqrt", inverse_root } };
	u32 inputs[1024];
	char body[128];

	for (size_t i = 0; i < ARRAY_SIZE(functions); i++) {
		for (size_t j = 0; j < ARRAY_SIZE(inputs); j++)
			rig.words[j] = inputs[j] = encode(rig_random() * 0x1p-61L, f32);
		snprintf(body, sizeof(body),
			 "ld.f32 %%r0, [%%mine]; %s.approx.f32 %%r0, %%r0; st.f32 [%%mine], %%r0;",
			 functions[i].name);
		assert_int_equal(rig_run("", body, 1, ARRAY_SIZE(inputs)), CUDA_SUCCESS);
		for (size_t j = 0; j < ARRAY_SIZE(inputs); j++) {
			u64 exact = encode(functions[i].exact(value(inputs[j], f32)), f32);

			assert_in_range(rig.words[j], exact - 2, exact + 2);
		}
	}
}

static void the_callers_rounding_mode_is_ignored_and_kept(void **state)
{
	CUresult result;
	int after;

	fesetround(FE_TOWARDZERO);
	result = rig_run("", "div.rn.f32 %r0, 0f3f800000, 0f40400000; st.f32 [%mine], %r0;", 1, 1);
	after = fegetround();
	fesetround(FE_TONEAREST);
	assert_int_equal(result, CUDA_SUCCESS);
	assert_int_equal(rig.words[0], 0x3eaaaaab);
	assert_int_equal(after, FE_TOWARDZERO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(exact_instructions_round_correctly),
		rig_test(approximations_are_within_two_units),
		rig_test(the_callers_rounding_mode_is_ignored_and_kept),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
