// SPDX-License-Identifier: MIT
/*
 * Finds changes and sends them. A pass over memory that is being written can see a flag and miss
 * the data before it. So changes are held back until a second pass has found the same: all that
 * was written before them is then among them.
 */
#include <stdlib.h>
#include <string.h>

#include "base/valgrind.h"
#include "twin/mask.h"
#include "twin/twin.h"

/* After these, memory that never stands still is sent as it is. */
#define MAX_PASSES 4
#define BLOCK_LINES (TWIN_BLOCK_SIZE / LINE_SIZE)

struct rank {
	size_t count;
	struct held_line lines[LINES_PER_RANK];
};

struct outbox {
	uint64_t snapshot[BLOCK_LINES + 1][LINE_WORDS];
	struct rank ranks[RANKS];
	struct rank set_aside[RANKS - RANK_ALONE];
	size_t outgoing_count;
	struct line outgoing[LINES_PER_FRAME];
};

struct outbox *outbox_create(void)
{
	return calloc(1, sizeof(struct outbox));
}

static void send_frame(struct twins *twins)
{
	struct outbox *outbox = twins->outbox;

	if (!outbox->outgoing_count)
		return;
	twins->send(twins,
		    (struct frame){ .type = FRAME_CHANGES,
				    .length = outbox->outgoing_count * sizeof(struct line) },
		    outbox->outgoing);
	outbox->outgoing_count = 0;
	twins->frames++;
}

/* What has been sent since the line was found is left out. */
static void post(struct outbox *outbox, const struct held_line *held)
{
	uint64_t *shadow = (uint64_t *)(held->twin->shadow + held->line.offset);
	struct line *line = &outbox->outgoing[outbox->outgoing_count];

	*line = held->line;
	line->changed &= line_differences(line->words, shadow);
	line->was = line_digest(shadow, line->changed);
	line_merge(shadow, line);
	outbox->outgoing_count += line->changed != 0;
}

static void send_ranks(struct twins *twins, struct rank *ranks, size_t count)
{
	struct outbox *outbox = twins->outbox;

	for (struct rank *rank = ranks; rank < ranks + count; rank++) {
		for (size_t i = 0; i < rank->count;) {
			pthread_mutex_lock(&twins->lock);
			while (i < rank->count && outbox->outgoing_count < LINES_PER_FRAME)
				post(outbox, &rank->lines[i++]);
			pthread_mutex_unlock(&twins->lock);
			if (outbox->outgoing_count == LINES_PER_FRAME)
				send_frame(twins);
		}
		rank->count = 0;
	}
}

/* The likely flags share a frame if they can, so that a wrong guess among them is brief. */
static void send_in_order(struct twins *twins, struct rank *likely)
{
	struct outbox *outbox = twins->outbox;
	size_t count = 0;

	send_ranks(twins, outbox->ranks, likely == outbox->set_aside ? RANKS : RANK_ALONE);
	for (int i = 0; i < RANKS - RANK_ALONE; i++)
		count += likely[i].count;
	if (outbox->outgoing_count + count > LINES_PER_FRAME)
		send_frame(twins);
	send_ranks(twins, likely, RANKS - RANK_ALONE);
}

static void make_room_for_a_block(struct twins *twins)
{
	struct rank *ranks = twins->outbox->ranks;

	for (size_t count = RANKS; count; count--)
		if (ranks[count - 1].count > LINES_PER_RANK - BLOCK_LINES - 1)
			send_ranks(twins, ranks, count);
}

/* Bytes outside the range get the shadow's, so that no others leave with them. */
static bool take_snapshot(char *snapshot, const struct twin *twin, uint64_t offset, size_t size)
{
	const char *memory = twin->memory + offset, *shadow = twin->shadow + twin->skew + offset;
	size_t lead = (twin->skew + offset) % LINE_SIZE;

	valgrind_accept(memory, size);
	if (!twin->may_be_unmapped && !racy_differs(memory, shadow, size))
		return false;
	memcpy(snapshot, shadow - lead, ALIGN_UP(lead + size, LINE_SIZE));
	(twin->may_be_unmapped ? racy_read_if_mapped : racy_read)(snapshot + lead, memory, size);
	return memcmp(snapshot + lead, shadow, size) != 0;
}

static void hold(struct outbox *outbox, struct twin *twin, uint64_t offset, const uint64_t *words)
{
	uint64_t changed[RANKS];

	line_rank(words, (uint64_t *)(twin->shadow + offset), twin->marks[offset / LINE_SIZE],
		  changed);
	for (int i = 0; i < RANKS; i++) {
		struct held_line *held;

		if (!changed[i])
			continue;
		held = &outbox->ranks[i].lines[outbox->ranks[i].count++];
		held->twin = twin;
		held->line.twin = twin->id;
		held->line.offset = offset;
		held->line.changed = changed[i];
		memcpy(held->line.words, words, LINE_SIZE);
	}
}

/* Leaves the lines that have changed at the start of the snapshot, and returns how many. */
static size_t hold_block(struct outbox *outbox, struct twin *twin, uint64_t offset, size_t size)
{
	uint64_t first = ALIGN_DOWN(twin->skew + offset, LINE_SIZE);
	size_t count = 0;

	if (!take_snapshot((char *)outbox->snapshot, twin, offset, size))
		return 0;
	for (uint64_t at = first; at < twin->skew + offset + size; at += LINE_SIZE) {
		const uint64_t *words = outbox->snapshot[(at - first) / LINE_SIZE];

		if (!memcmp(words, twin->shadow + at, LINE_SIZE))
			continue;
		hold(outbox, twin, at, words);
		memmove(outbox->snapshot[count++], words, LINE_SIZE);
	}
	return count;
}

bool twin_examine(struct twins *twins, struct twin *twin, uint64_t offset, uint64_t size)
{
	bool has_changed = false;

	for (uint64_t end = offset + size; offset < end; offset += size) {
		size_t count;

		size = MIN(end - offset, TWIN_BLOCK_SIZE - (twin->skew + offset) % TWIN_BLOCK_SIZE);
		pthread_mutex_lock(&twins->lock);
		count = hold_block(twins->outbox, twin, offset, size);
		pthread_mutex_unlock(&twins->lock);
		if (!count)
			continue;

		has_changed = true;
		if (twins->notice)
			twins->notice(twins, twins->outbox->snapshot, count * LINE_SIZE);
		make_room_for_a_block(twins);
	}
	return has_changed;
}

static void survey(struct twins *twins, struct twin *twin)
{
	if (twin->survey)
		twin->survey(twins, twin);
	else
		twin_examine(twins, twin, 0, twin->size);
}

/* Returns a digest of what it holds, which is 0 for nothing. */
static uint64_t make_pass(struct twins *twins)
{
	struct rank *ranks = twins->outbox->ranks;
	uint64_t digest = 0;
	struct twin *twin;

	for (int i = 0; i < RANKS; i++)
		ranks[i].count = 0;
	TAILQ_FOREACH(twin, &twins->list, others)
		survey(twins, twin);

	for (struct rank *rank = ranks; rank < ranks + RANKS; rank++) {
		for (size_t i = 0; i < rank->count; i++) {
			const struct line *line = &rank->lines[i].line;

			digest = stir(stir(digest, line->offset + line->twin), line->changed);
			digest = stir(digest, line_digest(line->words, line->changed)) | 1;
		}
	}
	return digest;
}

static void mark_set_aside(struct twins *twins, bool set_aside)
{
	struct outbox *outbox = twins->outbox;

	pthread_mutex_lock(&twins->lock);
	for (size_t rank = 0; rank < ARRAY_SIZE(outbox->set_aside); rank++) {
		for (size_t i = 0; i < outbox->set_aside[rank].count; i++) {
			const struct held_line *held = &outbox->set_aside[rank].lines[i];
			uint8_t *words =
				&held->twin->marks[held->line.offset / LINE_SIZE].set_aside;

			*words = set_aside ? *words | bits_of_word(held->line.changed) : 0;
		}
	}
	pthread_mutex_unlock(&twins->lock);
}

/* A count of progress keeps the value that it had before the last pass over the data. */
static void send_moving_changes(struct twins *twins)
{
	struct outbox *outbox = twins->outbox;

	for (size_t i = 0; i < ARRAY_SIZE(outbox->set_aside); i++) {
		const struct rank *rank = &outbox->ranks[RANK_ALONE + i];

		outbox->set_aside[i].count = rank->count;
		memcpy(outbox->set_aside[i].lines, rank->lines, rank->count * sizeof(*rank->lines));
	}
	mark_set_aside(twins, true);
	make_pass(twins);
	mark_set_aside(twins, false);
	send_in_order(twins, outbox->set_aside);
}

void twins_send_changes(struct twins *twins)
{
	uint64_t before = 0, now;
	int passes = 1;

	if (!twins->count)
		return;
	twins->may_glance = true;
	twins->has_glanced = false;
	now = make_pass(twins);
	twins->may_glance = false;
	for (bool again = now || twins->has_glanced; again;
	     again = now != before && ++passes < MAX_PASSES) {
		before = now;
		now = make_pass(twins);
	}
	if (now == before)
		send_in_order(twins, twins->outbox->ranks + RANK_ALONE);
	else
		send_moving_changes(twins);
	send_frame(twins);
	twins->rounds++;
}

void twins_send_contents(struct twins *twins, struct twin *twin)
{
	survey(twins, twin);
	send_ranks(twins, twins->outbox->ranks, RANKS);
	send_frame(twins);
}
