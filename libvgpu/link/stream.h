/* SPDX-License-Identifier: MIT */
/* The links that run over a connected socket. Each owns its socket once it has been made. */
#ifndef VGPU_LINK_STREAM_H
#define VGPU_LINK_STREAM_H

#include <stdbool.h>

#include "link/link.h"

#define VGPU_PSK_SIZE 32

/* NULL if there is no memory. */
struct vgpu_link *vgpu_tcp_create(int fd);

/* Call before any other use of OpenSSL. Returns 0 or -1. */
int vgpu_crypto_start(void);

/*
 * Runs a TLS 1.3 handshake in which both ends show that they know @psk. The new link is still
 * being set up: it fails at @deadline, and takes no byte from the socket that it does not need.
 * Returns 0 or a negative errno, -EPROTO if TLS itself fails.
 */
int vgpu_tls_create(int fd, bool server, const uint8_t psk[VGPU_PSK_SIZE], uint64_t deadline,
		    struct vgpu_link **link);

/* Prolongs the set-up. */
void vgpu_tls_extend(struct vgpu_link *link, uint64_t deadline);

/* Ends the set-up, and keeps TLS. */
void vgpu_tls_keep(struct vgpu_link *link);

/* Ends the set-up, frees the link and hands back its socket. */
int vgpu_tls_drop(struct vgpu_link *link);

#endif
