/* SPDX-License-Identifier: MIT */
/* Both ends of the RDMA link. A function that fails returns NULL or -1 and sets @error. */
#ifndef VGPU_LINK_RDMA_H
#define VGPU_LINK_RDMA_H

#include "link/attachment.h"
#include "link/link.h"
#include "link/rdma_choice.h"

/* What a listening worker tells its client, over TLS. */
struct vgpu_rdma_offer {
	uint16_t port;
	uint8_t client_token[VGPU_TOKEN_SIZE];
	uint8_t worker_token[VGPU_TOKEN_SIZE];
};

/*
 * The client's end, which needs only libc. It takes over the attachment's descriptor, whether it
 * succeeds or not, and leaves -1 there.
 */
struct vgpu_link *vgpu_rdma_connect(struct vgpu_attachment *attachment,
				    const struct vgpu_rdma_offer *offer, unsigned int timeout_ms,
				    struct vgpu_error *error);

/* The rest needs librdmacm and libibverbs. The ports within addresses are ignored. */

struct vgpu_rdma_end {
	struct sockaddr_storage address; /* which decides the adapter, its port and the GID */
	struct vgpu_rdma_tos tos;
	bool crosses_routers; /* only if RDMA was asked for by name */
};

/*
 * Fills in @end from @choice, with an address of @family unless that is AF_UNSPEC. If no device
 * was chosen, the address stays; for an end that connects, it may be AF_UNSPEC.
 */
int vgpu_rdma_choose(const struct vgpu_rdma_choice *choice, int family, struct vgpu_rdma_end *end,
		     struct vgpu_error *error);

/* Returns 0 if an RDMA device of this machine has the address of @end. */
int vgpu_rdma_check_local(const struct vgpu_rdma_end *end, struct vgpu_error *error);

/* Returns 0 if @end reaches @remote, even across a router. Takes a few seconds at most. */
int vgpu_rdma_check_route(const struct vgpu_rdma_end *end, const struct sockaddr_storage *remote,
			  struct vgpu_error *error);

struct vgpu_rdma_listener;

/* Listens on a free port of the range, and fills in @offer with it and fresh tokens. */
struct vgpu_rdma_listener *vgpu_rdma_listen(const struct vgpu_rdma_end *end, uint16_t port_min,
					    uint16_t port_max, struct vgpu_rdma_offer *offer,
					    struct vgpu_error *error);

/*
 * Waits for the client that has the token, turning others away. It frees @listener, whether it
 * succeeds or not. The link has a thread of its own, with every signal blocked.
 *
 * @tls is the link that carried the offer, or NULL. Bytes there mean that the client has given up:
 * this then fails, and the error's text is empty.
 */
struct vgpu_link *vgpu_rdma_accept(struct vgpu_rdma_listener *listener, struct vgpu_link *tls,
				   unsigned int timeout_ms, struct vgpu_error *error);

/* The other end of vgpu_rdma_accept(), for a worker that meets another. */
struct vgpu_link *vgpu_rdma_dial(const struct vgpu_rdma_end *end,
				 const struct sockaddr_storage *remote,
				 const struct vgpu_rdma_offer *offer, unsigned int timeout_ms,
				 struct vgpu_error *error);

/* Frees a listener that was not given to vgpu_rdma_accept(). */
void vgpu_rdma_listener_close(struct vgpu_rdma_listener *listener);

#endif
