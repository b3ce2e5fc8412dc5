/* SPDX-License-Identifier: MIT */
/*
 * A worker's door: a local socket at which the daemon leaves whoever comes with its pass. The
 * thread behind it also ends the worker when its client, or the daemon, has been away for too long.
 */
#ifndef VGPUD_DOOR_H
#define VGPUD_DOOR_H

#include "tools/vgpud/session.h"

/* For the daemon. Returns the socket that knocks, or -1. */
int door_make_knocker(void);

/*
 * Leaves the visitor on @fd at the door that its request names. The worker judges the request,
 * and gives the verdict. Returns VGPU_ACCEPTED if it will, or else the daemon's own verdict.
 */
enum vgpu_verdict_code door_knock(int knocker, int fd, const struct vgpu_greeting *greeting,
				  const struct vgpu_request *request);

/* For the worker, before its welcome. Fills in @pass, unless the link is shm. Returns 0 or -1. */
int door_open(const struct ticket *ticket, struct vgpu_pass *pass, struct vgpu_error *error);

/* Starts the thread. Returns the link to serve, which takes over @carrier; or NULL. */
struct vgpu_link *door_attend(struct session_page *page, struct vgpu_link *carrier,
			      const struct vgpu_arrival *arrival, struct vgpu_error *error);

#endif
