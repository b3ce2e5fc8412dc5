// SPDX-License-Identifier: MIT
#include "twin/line.h"
#include "twin/mask.h"

#define SMALL 256
#define LARGEST_COUNT (1U << 24)
#define MOST_THAT_ARE_ALONE 2

uint64_t line_differences(const uint64_t *a, const uint64_t *b)
{
	uint64_t bytes = 0;

	for (int i = 0; i < LINE_WORDS; i++)
		bytes |= bits_of_word(a[i] ^ b[i]) << i * WORD_SIZE;
	return bytes;
}

uint32_t line_digest(const uint64_t *words, uint64_t bytes)
{
	uint64_t digest = 0;

	for (int i = 0; i < LINE_WORDS; i++)
		digest = stir(digest, words[i] & word_of_bits(bytes >> i * WORD_SIZE));
	return (uint32_t)digest;
}

void line_merge(uint64_t *words, const struct line *line)
{
	for (int i = 0; i < LINE_WORDS; i++)
		words[i] ^=
			(words[i] ^ line->words[i]) & word_of_bits(line->changed >> i * WORD_SIZE);
}

static unsigned int step_of_half(uint32_t now, uint32_t was)
{
	if (now == was)
		return STEP_ANY;
	if (now - was == 1)
		return now <= LARGEST_COUNT ? STEP_COUNT : STEP_ONE;
	return now + 1 <= SMALL || now - was + SMALL < 2 * SMALL ? STEP_SMALL : STEP_ANY;
}

static unsigned int step_of(uint64_t now, uint64_t was)
{
	unsigned int step = MAX(step_of_half(now, was), step_of_half(now >> 32, was >> 32));
	int shift = ALIGN_DOWN(__builtin_ctzll(now ^ was), 8);

	/* A bool, or a count of one byte, wherever it lies. */
	if (now - was == 1ULL << shift)
		return MAX(step, (uint8_t)(was >> shift) ? STEP_ONE : STEP_COUNT);
	return step;
}

void line_rank(const uint64_t *now, const uint64_t *was, struct line_marks marks,
	       uint64_t changed[RANKS])
{
	uint64_t bytes[STEP_KINDS] = {};
	unsigned int counts[STEP_KINDS] = {};

	for (int rank = 0; rank < RANKS; rank++)
		changed[rank] = 0;

	for (int i = 0; i < LINE_WORDS; i++) {
		uint64_t bits = bits_of_word(now[i] ^ was[i]) << i * WORD_SIZE;
		unsigned int step;

		if (!bits || marks.frozen >> i & 1)
			continue;
		step = step_of(now[i], was[i]);
		if (marks.flags >> i & 1) {
			changed[RANK_FLAG + step] |= bits;
		} else if (marks.named >> i & 1) {
			changed[RANK_ALONE + 2 * step + 1] |= bits;
		} else {
			bytes[step] |= bits;
			counts[step]++;
		}
	}
	for (int step = 0; step < STEP_KINDS; step++)
		changed[counts[step] > MOST_THAT_ARE_ALONE ? RANK_CROWDED + step
							   : RANK_ALONE + 2 * step] = bytes[step];
}
