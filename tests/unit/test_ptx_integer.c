// SPDX-License-Identifier: MIT
/* Integer instructions against wide host arithmetic and the PTX manual's bit-by-bit definitions. */
#include "ptx_rig.h"

typedef __int128 s128;
typedef unsigned __int128 u128;

static s128 as(u64 value, int bits, bool sign)
{
	s128 range = (s128)1 << bits, low = value % range;

	return sign && low >= range / 2 ? low - range : low;
}

#define S(value, bits) as(value, bits, true)
#define U(value, bits) as(value, bits, false)

static s128 clamp(s128 value, s128 least, s128 most)
{
	return value < least ? least : value > most ? most : value;
}

static s128 distance(s128 a, s128 b)
{
	return a < b ? b - a : a - b;
}

static s128 quotient(s128 a, s128 b)
{
	return b ? a / b : -1;
}

static s128 modulo(s128 a, s128 b)
{
	return b ? a % b : -1;
}

static u64 bit(u64 value, unsigned int position)
{
	return value >> position & 1;
}

static u64 bfe(u64 a, u8 position, u8 length, int msb, bool sign)
{
	u64 fill = sign && length ? bit(a, MIN(position + length - 1, msb)) : 0, result = 0;

	for (int i = 0; i <= msb; i++)
		result |= (i < length && position + i <= msb ? bit(a, position + i) : fill) << i;
	return result;
}

static u64 bfi(u64 a, u64 b, u8 position, u8 length, int msb)
{
	for (int i = 0; i < length && position + i <= msb; i++)
		b = (b & ~(1ULL << (position + i))) | bit(a, i) << (position + i);
	return b;
}

static u64 brev(u64 a, int msb)
{
	u64 result = 0;

	for (int i = 0; i <= msb; i++)
		result |= bit(a, msb - i) << i;
	return result;
}

static int bfind(u64 a, int msb)
{
	while (msb >= 0 && !bit(a, msb))
		msb--;
	return msb;
}

static u64 prmt(u32 a, u32 b, u32 c)
{
	u32 pair[] = { a, b }, result;
	u8 bytes[4];

	for (int i = 0; i < 4; i++) {
		bytes[i] = ((u8 *)pair)[c >> 4 * i & 7];
		if (bit(c, 4 * i + 3))
			bytes[i] = bytes[i] > 127 ? 0xff : 0;
	}
	memcpy(&result, bytes, sizeof(result));
	return result;
}

static s128 dot4(u64 a, u64 b)
{
	return S(a, 8) * U(b, 8) + S(a >> 8, 8) * U(b >> 8, 8) + S(a >> 16, 8) * U(b >> 16, 8) +
	       S(a >> 24, 8) * U(b >> 24, 8);
}

static s128 byte_distances(u64 a, u64 b)
{
	s128 sum = 0;

	for (int shift = 0; shift < 32; shift += 8)
		sum += distance(U(a >> shift, 8), U(b >> shift, 8));
	return sum;
}

#define HALVES "mov.b64 {%r1, %r2}, xa; mov.b64 {%r3, %r4}, xb;"
#define TEST(comparison) comparison "; selp.u32 rd, 1, 0, p"

/* clang-format off */
#define SIZED(X, n, r) \
	X(add##n, "add.s" #n " " r "d, " r "a, " r "b", n, a + b) \
	X(sub##n, "sub.u" #n " " r "d, " r "a, " r "b", n, a - b) \
	X(neg##n, "neg.s" #n " " r "d, " r "a", n, -a) \
	X(abs##n, "abs.s" #n " " r "d, " r "a", n, distance(S(a, n), 0)) \
	X(mul##n, "mul.lo.s" #n " " r "d, " r "a, " r "b", n, (a * b)) \
	X(mad##n, "mad.lo.u" #n " " r "d, " r "a, " r "b, " r "c", n, (a * b) + c) \
	X(high_s##n, "mul.hi.s" #n " " r "d, " r "a, " r "b", n, S(a, n) * S(b, n) >> (n)) \
	X(high_u##n, "mad.hi.u" #n " " r "d, " r "a, " r "b, " r "c", n, \
	  ((u128)U(a, n) * U(b, n) >> (n)) + c) \
	X(div_s##n, "div.s" #n " " r "d, " r "a, " r "b", n, quotient(S(a, n), S(b, n))) \
	X(div_u##n, "div.u" #n " " r "d, " r "a, " r "b", n, quotient(U(a, n), U(b, n))) \
	X(rem_s##n, "rem.s" #n " " r "d, " r "a, " r "b", n, modulo(S(a, n), S(b, n))) \
	X(rem_u##n, "rem.u" #n " " r "d, " r "a, " r "b", n, modulo(U(a, n), U(b, n))) \
	X(min_s##n, "min.s" #n " " r "d, " r "a, " r "b", n, MIN(S(a, n), S(b, n))) \
	X(min_u##n, "min.u" #n " " r "d, " r "a, " r "b", n, MIN(U(a, n), U(b, n))) \
	X(max_s##n, "max.s" #n " " r "d, " r "a, " r "b", n, MAX(S(a, n), S(b, n))) \
	X(max_u##n, "max.u" #n " " r "d, " r "a, " r "b", n, MAX(U(a, n), U(b, n))) \
	X(sad_s##n, "sad.s" #n " " r "d, " r "a, " r "b, " r "c", n, distance(S(a, n), S(b, n)) + c) \
	X(sad_u##n, "sad.u" #n " " r "d, " r "a, " r "b, " r "c", n, distance(U(a, n), U(b, n)) + c) \
	X(and##n, "and.b" #n " " r "d, " r "a, " r "b", n, (a & b)) \
	X(or##n, "or.b" #n " " r "d, " r "a, " r "b", n, a | b) \
	X(xor##n, "xor.b" #n " " r "d, " r "a, -3", n, a ^ -3) \
	X(not##n, "not.b" #n " " r "d, " r "a", n, ~a) \
	X(cnot##n, "cnot.b" #n " " r "d, " r "a", n, !U(a, n)) \
	X(shl##n, "shl.b" #n " " r "d, " r "a, rb", n, (u128)a << MIN(U(b, 32), n)) \
	X(shr_u##n, "shr.u" #n " " r "d, " r "a, rb", n, U(a, n) >> MIN(U(b, 32), n)) \
	X(shr_s##n, "shr.s" #n " " r "d, " r "a, rb", n, S(a, n) >> MIN(U(b, 32), n)) \
	X(lt_s##n, TEST("setp.lt.s" #n " p, " r "a, " r "b"), 32, S(a, n) < S(b, n)) \
	X(ge_s##n, TEST("setp.ge.s" #n " p, " r "a, " r "b"), 32, S(a, n) >= S(b, n)) \
	X(le_u##n, TEST("setp.le.u" #n " p, " r "a, " r "b"), 32, U(a, n) <= U(b, n)) \
	X(hi_u##n, TEST("setp.hi.u" #n " p, " r "a, " r "b"), 32, U(a, n) > U(b, n)) \
	X(ne##n, TEST("setp.ne.b" #n " p, " r "a, " r "b"), 32, U(a, n) != U(b, n)) \
	X(slct##n, "slct.b" #n ".s32 " r "d, " r "a, " r "b, rc", n, S(c, 32) >= 0 ? a : b) \
	X(from_s##n, "cvt.u64.s" #n " xd, " r "a", 64, S(a, n)) \
	X(from_u##n, "cvt.s64.u" #n " xd, " r "a", 64, U(a, n)) \
	X(to_s8_##n, "cvt.s8.u" #n " xd, " r "a", 64, S(a, 8)) \
	X(sat_u8_##n, "cvt.sat.u8.s" #n " rd, " r "a", 32, clamp(S(a, n), 0, 255)) \
	X(sat_s16_##n, "cvt.sat.s16.u" #n " hd, " r "a", 16, clamp(U(a, n), -32768, 32767))

#define BIT_FIELDS(X, n, r) \
	X(popc##n, "popc.b" #n " rd, " r "a", 32, __builtin_popcountll(U(a, n))) \
	X(clz##n, "clz.b" #n " rd, " r "a", 32, (n) - 1 - bfind(a, (n) - 1)) \
	X(brev##n, "brev.b" #n " " r "d, " r "a", n, brev(a, (n) - 1)) \
	X(bfind_s##n, "bfind.s" #n " rd, " r "a", 32, bfind(S(a, n) < 0 ? ~a : a, (n) - 1)) \
	X(bfind_u##n, "bfind.shiftamt.u" #n " rd, " r "a", 32, \
	  U(a, n) ? (n) - 1 - bfind(a, (n) - 1) : -1) \
	X(bfe_s##n, "bfe.s" #n " " r "d, " r "a, rb, rc", n, bfe(a, b, c, (n) - 1, true)) \
	X(bfe_u##n, "bfe.u" #n " " r "d, " r "a, rb, rc", n, bfe(a, b, c, (n) - 1, false)) \
	X(bfi##n, "bfi.b" #n " " r "d, " r "a, " r "b, rc, ra", n, bfi(a, b, c, a, (n) - 1))

#define CASES(X) \
	SIZED(X, 16, "h") SIZED(X, 32, "r") SIZED(X, 64, "x") \
	BIT_FIELDS(X, 32, "r") BIT_FIELDS(X, 64, "x") \
	X(add_sat, "add.sat.s32 rd, ra, rb", 32, clamp(S(a, 32) + S(b, 32), INT32_MIN, INT32_MAX)) \
	X(sub_sat, "sub.sat.s32 rd, ra, rb", 32, clamp(S(a, 32) - S(b, 32), INT32_MIN, INT32_MAX)) \
	X(wide_s16, "mul.wide.s16 rd, ha, hb", 32, S(a, 16) * S(b, 16)) \
	X(wide_u16, "mad.wide.u16 rd, ha, hb, rc", 32, U(a, 16) * U(b, 16) + c) \
	X(wide_s32, "mad.wide.s32 xd, ra, rb, xc", 64, S(a, 32) * S(b, 32) + c) \
	X(wide_u32, "mul.wide.u32 xd, ra, rb", 64, U(a, 32) * U(b, 32)) \
	X(mul24, "mul24.lo.s32 rd, ra, rb", 32, S(a, 24) * S(b, 24)) \
	X(mad24, "mad24.hi.u32 rd, ra, rb, rc", 32, (U(a, 24) * U(b, 24) >> 16) + c) \
	X(carry, HALVES "add.cc.u32 %r1, %r1, %r3; addc.u32 %r2, %r2, %r4; mov.b64 xd, {%r1, %r2}", \
	  64, a + b) \
	X(borrow, HALVES "sub.cc.u32 %r1, %r1, %r3; subc.u32 %r2, %r2, %r4; mov.b64 xd, {%r1, %r2}", \
	  64, a - b) \
	X(carry64, "add.cc.u64 xd, xc, xc; addc.cc.u64 xd, xa, xb; addc.u64 xd, 0, 0", 64, \
	  ((u128)a + b + (c >> 63)) >> 64) \
	X(borrow64, "sub.cc.u64 xd, 0, xc; subc.cc.u64 xd, xa, xb; subc.u64 xd, 0, 0", 64, \
	  ((s128)a - b - !!c) >> 64) \
	X(no_borrow, "sub.cc.u32 rd, ra, rb; addc.u32 rd, 0, 0", 32, (u32)a >= (u32)b) \
	X(mad_carry, "mad.lo.cc.u64 xd, xa, xb, xc; madc.hi.u64 xd, xa, xb, 0", 64, \
	  ((u128)a * b + c) >> 64) \
	X(lop3, "lop3.b32 rd, ra, rb, rc, 0x1a", 32, ((a & b) | c) ^ a) \
	X(shf_left, "shf.l.wrap.b32 rd, ra, rb, rc", 32, (b << 32 | (u32)a) << c % 32 >> 32) \
	X(shf_right, "shf.r.clamp.b32 rd, ra, rb, rc", 32, (b << 32 | (u32)a) >> MIN((u32)c, 32)) \
	X(permute, "prmt.b32 rd, ra, rb, rc", 32, prmt(a, b, c)) \
	X(forward, "prmt.b32.f4e rd, ra, rb, rc", 32, (b << 32 | (u32)a) >> c % 4 * 8) \
	X(bmsk, "bmsk.wrap.b32 rd, ra, rb", 32, bfi(-1, 0, a % 32, b % 32, 31)) \
	X(szext, "szext.clamp.s32 rd, ra, rb", 32, bfe(a, 0, MIN((u32)b, 32), 31, true)) \
	X(fns, "fns.b32 rd, ra, 31, -1", 32, bfind(a, 31)) \
	X(dp4a, "dp4a.s32.u32 rd, ra, rb, rc", 32, dot4(a, b) + c) \
	X(dp2a, "dp2a.hi.u32.s32 rd, ra, rb, rc", 32, \
	  U(a, 16) * S(b >> 16, 8) + U(a >> 16, 16) * S(b >> 24, 8) + c) \
	X(vabsdiff4, "vabsdiff4.u32.u32.u32.add rd, ra, rb, rc", 32, byte_distances(a, b) + c) \
	X(vadd2, "vadd2.s32.s32.s32.sat rd, ra, rb, rc; mov.b32 {_, hd}, rd", 16, \
	  clamp(S(a >> 16, 16) + S(b >> 16, 16), -32768, 32767)) \
	X(pack, "mov.b64 xd, {ha, hb, hc, 7}", 64, U(a, 16) | U(b, 16) << 16 | U(c, 16) << 32 | 7ULL << 48) \
	X(pair, TEST("setp.gt.s32 q, rc, 0; setp.lt.and.s32 q|p, ra, rb, !q"), 32, \
	  S(a, 32) >= S(b, 32) && S(c, 32) <= 0) \
	X(own_guard, TEST("mov.pred q, 1; mov.pred p, 0; @q setp.lt.u32 p|q, ra, rb"), 32, (u32)a < (u32)b) \
	X(set, "set.lt.u32.s64 rd, xa, xb", 32, -(S(a, 64) < S(b, 64))) \
	X(load_s8, "ld.s8 xd, [%mine+9]", 64, S(b >> 8, 8)) \
	X(load_pair, "ld.volatile.v2.s16 {_, rd}, [%mine+8]", 32, S(b >> 16, 16)) \
	X(store_pair, "st.volatile.v2.u8 [%mine+24], {ra, hb}; ld.u16 hd, [%mine+24]", 16, U(a, 8) | b << 8) \
	X(load_u16, "ld.global.u16 rd, [%mine+2]", 32, U(a >> 16, 16))
/* clang-format on */

CASES(RIG_REFERENCE)

#define ROW(name, statement, bits, expression) { statement, bits, name },

static void integer_instructions_match_the_host(void **state)
{
	static const struct {
		const char *statement;
		unsigned int bits;
		u64 (*expect)(struct inputs in);
	} cases[] = { CASES(ROW) };

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		rig_check(cases[i].statement, cases[i].bits, 0, rig_integer, cases[i].expect);
}

int main(void)
{
	const struct CMUnitTest tests[] = { rig_test(integer_instructions_match_the_host) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
