/* SPDX-License-Identifier: MIT */
/* How long a worker waits for its client. Only the thread of resume.c calls what is not marked. */
#ifndef VGPUD_LIVENESS_H
#define VGPUD_LIVENESS_H

#include <poll.h>

#include "tools/vgpud/daemon/host.h"

/* Watches a copy of @fd, a socket of the client's, in place of the last one. Returns 0 or -1. */
int liveness_take_socket(const struct ticket *ticket, int fd);

/* For a link that is kept: what it carries is a sign of life too. */
void liveness_start(const struct ticket *ticket, struct vgpu_link *link);

/* Fills in what to poll, and returns for how many milliseconds. */
int liveness_watch(struct pollfd *watch);
/* After the poll. Ends the process when the client has been away for too long. */
void liveness_check(const struct pollfd *watch);

/* Any thread: whether the client's own TCP, and not a relay's, is the other end of the socket. */
void liveness_set_direct(bool direct);
/* Any thread: takes a heartbeat, and gives the answer. */
struct vgpu_beat liveness_hear(void);
/* Any thread: whether the socket has just ended, so that news of a death may be on its way. */
bool liveness_is_in_doubt(void);
/* Any thread: ends the socket, for the client to see. */
void liveness_hang_up(int how);

#endif
