/* SPDX-License-Identifier: MIT */
/* Between the bytes of a word and eight bits that stand for them. */
#ifndef VGPU_TWIN_MASK_H
#define VGPU_TWIN_MASK_H

#include <stdint.h>

#define EACH_BYTE(value) (0x0101010101010101ULL * (value))

static inline uint64_t ones_where_not_zero(uint64_t word)
{
	return (((word & EACH_BYTE(0x7f)) + EACH_BYTE(0x7f)) | word) >> 7 & EACH_BYTE(1);
}

/* A bit for each byte that is not zero. */
static inline uint64_t bits_of_word(uint64_t word)
{
	return ones_where_not_zero(word) * 0x0102040810204080ULL >> 56;
}

/* A byte of ones for each bit. */
static inline uint64_t word_of_bits(uint8_t bits)
{
	return ones_where_not_zero(EACH_BYTE(bits) & 0x8040201008040201ULL) * 0xff;
}

static inline uint64_t stir(uint64_t digest, uint64_t word)
{
	digest = (digest ^ word) * 0x9e3779b97f4a7c15ULL;
	return digest ^ digest >> 32;
}

#endif
