/* SPDX-License-Identifier: MIT */
/*
 * A worker's local socket, to which the daemon hands over whoever comes with that worker's pass.
 * Its thread also ends the worker when its client, or the daemon, has been away for too long.
 */
#ifndef VGPUD_RESUME_H
#define VGPUD_RESUME_H

#include "session.h"

/* For the daemon. Returns the socket that hands over, or -1. */
int resume_make_sender(void);

/*
 * Hands @fd over to the worker that its request names. The worker judges the request,
 * and gives the verdict. Returns VGPU_ACCEPTED if it will, or else the daemon's own verdict.
 */
enum vgpu_verdict_code resume_hand_over(int handover_socket, int fd,
					const struct vgpu_greeting *greeting,
					const struct vgpu_request *request);

/* For the worker, before its welcome. Fills in @pass, unless the link is shm. Returns 0 or -1. */
int resume_open(const struct ticket *ticket, struct vgpu_pass *pass, struct vgpu_error *error);

/* Starts the thread. Returns the link to serve, which takes over @carrier; or NULL. */
struct vgpu_link *resume_attend(struct session_page *page, struct vgpu_link *carrier,
				const struct vgpu_arrival *arrival, struct vgpu_error *error);

#endif
