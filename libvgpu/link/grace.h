/* SPDX-License-Identifier: MIT */
/* The times that both ends of a durable link derive from its grace period. */
#ifndef VGPU_LINK_GRACE_H
#define VGPU_LINK_GRACE_H

#include "base/util.h"
#include "link/handshake.h"

#define VGPU_MAX_GRACE_SECONDS 86400

/* Has the socket end when the peer has been silent for a part of the grace period. */
void vgpu_grace_watch(int fd, unsigned int grace_seconds);

/* Whether that is how it ended. */
bool vgpu_grace_fell_silent(int fd, unsigned int grace_seconds);

/* What remains of the period once the socket has ended. */
uint64_t vgpu_grace_left_ns(unsigned int grace_seconds, bool fell_silent);

struct vgpu_rhythm {
	uint64_t tick_ns;    /* between two looks at the link */
	uint64_t beat_ns;    /* between two heartbeats */
	uint64_t late_ns;    /* after a heartbeat, the next is overdue */
	uint64_t silence_ns; /* how long it may be overdue */
};

struct vgpu_rhythm vgpu_grace_rhythm(unsigned int grace_seconds);

/* What a heartbeat tells of this end of a durable @link, whose carrier has the socket @fd. */
struct vgpu_beat vgpu_grace_beat(struct vgpu_link *link, int fd, unsigned int grace_seconds);

#endif
