/* SPDX-License-Identifier: MIT */
/* Between the files of this folder. */
#ifndef VGPUD_WORKER_SHARED_SHARE_H
#define VGPUD_WORKER_SHARED_SHARE_H

#include "api/operation.h"
#include "shared.h"
#include "twin/twin.h"

struct share {
	struct twin twin;
	enum twin_place place;
	bool ready;		 /* it is made, and nobody is ending it */
	struct context *context; /* in which its pages are registered, or NULL */
	LIST_ENTRY(share) siblings;
	struct residency *residency;

	/* Of a movable one. */
	uint64_t allocation;
	struct fence_gap *gap;
};

static inline uint64_t share_start(const struct share *share)
{
	return (uintptr_t)share->twin.memory;
}

/* exchange.c */
extern struct twins twins;
void mirror_leave_context(struct context *context);

/* share.c */
void share_end(struct share *share, bool collects);
/* Ends those in managed memory that is about to go. */
void shares_disown(uint64_t start, uint64_t size);

/* pages.c: where twins lie. */
CUresult pages_take(struct share *share);
void pages_give_back(struct share *share);
/* Returns one that is ready and overlaps the range, which is then the caller's to end. */
struct share *pages_claim(uint64_t start, uint64_t size, uint32_t id);
void pages_publish(struct share *share);

/* registration.c: makes pages of this process the GPU's to use. */
CUresult registration_begin(struct share *share, struct context *preferred, uint64_t *on_device);
void registration_end(struct share *share);

/* movable.c. These need a context to be current. */
struct slice movable_room(const struct share *share);
bool movable_is_possible(const struct share *share, const struct context *context);
bool movable_allocate(struct share *share);
void movable_free(struct share *share);

/* managed.c */
/* Whether the driver has given out all of a range as managed memory. None is freed until the
 * second. */
bool managed_hold(uint64_t start, uint64_t size);
void managed_let_go(void);
void managed_close_context(const void *context);

/* residency.c */
/* Needs a context to be current. */
void residency_begin(struct share *share);
void residency_end(struct share *share);

/* For a driver without cuCtxRecordEvent. No stream may be capturing. */
bool streams_are_idle(struct context *current);

#endif
