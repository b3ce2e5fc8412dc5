/* SPDX-License-Identifier: MIT */
/*
 * Memory that kernels share with the program has a twin at each end. Each end finds what it has
 * changed by comparing its twin with a shadow, and sends just those bytes: the other end may be
 * changing their neighbours.
 */
#ifndef VGPU_API_TWIN_H
#define VGPU_API_TWIN_H

#include <pthread.h>
#include <sys/queue.h>

#include "api/frame.h"

#define LINE_SIZE 64
#define LINES_PER_FRAME 1024

/* FRAME_CHANGES carries these. */
struct line {
	uint64_t offset;
	uint64_t changed; /* a bit for each byte */
	char bytes[LINE_SIZE];
};

struct twin {
	uint64_t id;
	char *memory;
	char *shadow; /* as both ends last knew it; zero at first */
	uint64_t size;
	bool may_be_unmapped; /* the program does not know that it is watched */
	LIST_ENTRY(twin) others;
};

struct twins {
	/* Keeps changes in order. It is held while sending, so the link's reader never takes it. */
	pthread_mutex_t sending;
	pthread_mutex_t lock; /* for the shadows. Changing the list takes both. */
	LIST_HEAD(, twin) list;
	_Atomic unsigned int count;
	void (*send)(struct twins *twins, struct frame frame, const void *payload);
	struct line outgoing[LINES_PER_FRAME];
	struct line incoming[LINES_PER_FRAME];
};

/* Zeroes a twin in anonymous memory, and gives back the pages that are all its own. */
void twin_clear(const struct twin *twin);

/* These need @twins->sending. */
bool twins_add(struct twins *twins, struct twin *twin);
void twins_remove(struct twins *twins, struct twin *twin);
void twins_send_changes(struct twins *twins, struct twin *twin);

/* Applies @count incoming lines. False if one is out of bounds; a twin that is gone is no error. */
bool twins_apply(struct twins *twins, uint64_t id, size_t count);

#endif
