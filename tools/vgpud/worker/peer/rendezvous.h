/* SPDX-License-Identifier: MIT */
/* How this worker comes to have a link to another of its client's. */
#ifndef VGPUD_WORKER_RENDEZVOUS_H
#define VGPUD_WORKER_RENDEZVOUS_H

#include <stdbool.h>

/*
 * Before the first call. @fd is the client's socket: other workers come to the address at which it
 * reached this host. A client that wanted its own link encrypted gets RDMA only by asking for it.
 */
void rendezvous_prepare(int fd, bool encrypted);

/* Whether this host's settings allow any. */
bool rendezvous_is_allowed(void);

#endif
