/* SPDX-License-Identifier: MIT */
/*
 * The client's end of the heartbeats. TCP vouches only for the next relay, and a link's own bytes
 * may go unread for ever, so they travel to the worker and back on a line of their own.
 */
#ifndef VGPU_LINK_PULSE_H
#define VGPU_LINK_PULSE_H

#include "link/dial.h"

struct vgpu_line {
	struct vgpu_return plan;
	struct vgpu_link *tls; /* NULL until a heartbeat needs it */
};

/* Returns whether the worker has answered. It takes a few seconds at most. */
bool vgpu_line_beat(struct vgpu_line *line, struct vgpu_beat *answer);
void vgpu_line_close(struct vgpu_line *line);

/* The rest starts as zeros. */
struct vgpu_pulse {
	struct vgpu_line line;
	unsigned int grace_seconds;
	uint64_t heard;	   /* when bytes last went to the worker and back */
	uint64_t deadline; /* while a caller waits and nothing comes; or 0 */

	struct vgpu_beat seen;	      /* at the last tick */
	struct vgpu_beat own, worker; /* at the last heartbeat */
};

/*
 * Call it at each tick. Returns 0, -EAGAIN if the worker answers and yet the carrier, on @socket,
 * has stalled; or -ETIME if a caller has waited in silence for the grace period.
 */
int vgpu_pulse_check(struct vgpu_pulse *pulse, struct vgpu_link *link, int socket);

/* For a new carrier. */
void vgpu_pulse_restart(struct vgpu_pulse *pulse);

#endif
