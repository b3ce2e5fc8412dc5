/* SPDX-License-Identifier: MIT */
/* How long a worker waits for its client. Only the door's thread calls what is not marked. */
#ifndef VGPUD_VIGIL_H
#define VGPUD_VIGIL_H

#include <poll.h>

#include "tools/vgpud/host.h"

/* Watches a copy of @fd, a socket of the client's, in place of the last one. Returns 0 or -1. */
int vigil_take_socket(const struct ticket *ticket, int fd);

/* For a link that is kept: what it carries is a sign of life too. */
void vigil_start(const struct ticket *ticket, struct vgpu_link *link);

/* Fills in what to poll, and returns for how many milliseconds. */
int vigil_watch(struct pollfd *watch);
/* After the poll. Ends the process when the client has been away for too long. */
void vigil_check(const struct pollfd *watch);

/* Any thread: whether the client's own TCP, and not a relay's, is the other end of the socket. */
void vigil_set_direct(bool direct);
/* Any thread: takes a heartbeat, and gives the answer. */
struct vgpu_beat vigil_hear(void);
/* Any thread: whether the socket has just ended, so that news of a death may be on its way. */
bool vigil_is_in_doubt(void);
/* Any thread: ends the socket, for the client to see. */
void vigil_hang_up(int how);

#endif
