/* SPDX-License-Identifier: MIT */
/*
 * A small queued download, which needs no lane and does not hold its stream. The GPU puts the bytes
 * in a mailbox and marks them as there. They leave ahead of the next frame, whatever that is, so
 * nothing can show the client that the copy is complete before it has them.
 */
#ifndef VGPUD_WORKER_MAIL_H
#define VGPUD_WORKER_MAIL_H

#include <sys/uio.h>

#include "api/frame.h"

#define LETTER_MAX_SIZE (4 * KIB)
#define MAX_LETTERS 32

/* Pinned, and of one context. */
struct mailbox {
	struct mail_slot {
		char bytes[LETTER_MAX_SIZE];
		_Alignas(64) _Atomic uint32_t arrived;
		bool taken;
	} slots[MAX_LETTERS];
};

/* These four are for the executor. */
bool mail_has_room(void);
struct mail_slot *mail_add(struct mailbox *mailbox, uint64_t transfer, uint32_t size);
/* The client hears that it is over, with no bytes. */
void mail_cancel_newest(void);
/* The client hears nothing, and the slot is never used again. */
void mail_forget_newest(void);

void mail_cancel_all(const struct mailbox *mailbox);
bool mail_is_pending(void);
/* For the thread whose turn it is to send: the frames of what has arrived. */
struct iovec mail_collect(void);

#endif
