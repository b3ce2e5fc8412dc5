/* SPDX-License-Identifier: MIT */
/* The worker's part of the handshake: from the verdict to a link. */
#ifndef VGPUD_WELCOME_H
#define VGPUD_WELCOME_H

#include <jansson.h>

#include "tools/vgpud/daemon/host.h"

/* For a report: how a client that came by the socket @fd would reach RDMA here. NULL if not. */
json_t *welcome_describe_rdma(int fd);

/*
 * Makes the socket of the shm link, if the ticket is for that. The sandbox forbids it, or a worker
 * could put a socket of its own in the place of another's.
 */
void welcome_prepare(const struct ticket *ticket);

/*
 * Takes over the ticket's socket, and wipes its secret. Fills in @arrival with what the client
 * said, and changes the ticket's link if RDMA gives way to TLS. Returns the link, or NULL.
 */
struct vgpu_link *welcome_client(struct ticket *ticket, const struct vgpu_pass *pass,
				 struct vgpu_arrival *arrival, struct vgpu_error *error);

#endif
