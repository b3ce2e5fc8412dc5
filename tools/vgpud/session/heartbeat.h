/* SPDX-License-Identifier: MIT */
/* The worker's end of a line on which its client, or that client's watcher, gives heartbeats. */
#ifndef VGPUD_HEARTBEAT_H
#define VGPUD_HEARTBEAT_H

#include "tools/vgpud/daemon/host.h"

/*
 * Starts a thread that answers each heartbeat on the ticket's socket with what @hear gives.
 * Returns whether that has taken over the socket.
 */
bool heartbeat_open(const struct ticket *ticket, struct vgpu_beat (*hear)(void));

#endif
