/* SPDX-License-Identifier: MIT */
/* The worker's end of a line on which its client, or that client's watcher, gives heartbeats. */
#ifndef VGPUD_LINE_H
#define VGPUD_LINE_H

#include "tools/vgpud/host.h"

/*
 * Starts a thread that answers each heartbeat on the ticket's socket with what @hear gives.
 * Returns whether that has taken over the socket.
 */
bool line_open(const struct ticket *ticket, struct vgpu_beat (*hear)(void));

#endif
