/* SPDX-License-Identifier: MIT */
/*
 * The link to a GPU in the same machine: two rings in shared memory, and aliased memory that both
 * ends can map. The worker makes all of it, and hands it over through a socket in /dev/shm.
 */
#ifndef VGPU_LINK_SHM_H
#define VGPU_LINK_SHM_H

#include "base/log.h"
#include "link/rdma.h"

/* Fills in the tokens of @offer. Returns the socket to accept on, or -1. */
int vgpu_shm_listen(struct vgpu_rdma_offer *offer, struct vgpu_error *error);
void vgpu_shm_close(int listener, const struct vgpu_rdma_offer *offer);
/* Gives up if the client closes @handshake. Either way, it closes @listener and removes its name.
 */
struct vgpu_link *vgpu_shm_accept(int listener, const struct vgpu_rdma_offer *offer, int handshake,
				  uint64_t deadline, struct vgpu_error *error);

/* @host is for messages. */
struct vgpu_link *vgpu_shm_connect(const struct vgpu_rdma_offer *offer, const char *host,
				   uint64_t deadline, struct vgpu_error *error);

/* It ends when the other end goes. */
int vgpu_shm_socket(struct vgpu_link *link);

/* Between shm.c and shm_meet.c: what the worker hands over. */
enum {
	VGPU_SHM_RINGS,
	VGPU_SHM_ALIASED,
	VGPU_SHM_BELLS, /* one for each end and need */
	VGPU_SHM_FILES = VGPU_SHM_BELLS + 4
};

/* Returns 0, or -1 with errno set. */
int vgpu_shm_create_files(int files[VGPU_SHM_FILES]);
/* Takes over all the descriptors, even if it fails. */
struct vgpu_link *vgpu_shm_create(const int files[VGPU_SHM_FILES], int socket, bool is_worker);

#endif
