/* SPDX-License-Identifier: MIT */
/*
 * TCP with deadlines. Calls without a struct vgpu_error return a negative errno on failure, and
 * -EBADF for a descriptor that is lost.
 */
#ifndef VGPU_LINK_SOCKET_H
#define VGPU_LINK_SOCKET_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "base/spin.h"
#include "link/target.h"

/* Deadlines are times of vgpu_now_ns(). */
#define VGPU_NO_DEADLINE 0

/* A peer that acknowledges nothing for this long is given up. */
#define VGPU_DEAD_PEER_SECONDS 30

/* A thread that waits on a kept descriptor looks this often whether the program has closed it. */
#define VGPU_LOOK_MS 1000

/* Returns a connected, blocking, tuned socket, or -1. It is kept, as base/descriptor.h says. */
int vgpu_socket_connect(const struct vgpu_endpoint *endpoint, uint64_t deadline,
			struct vgpu_error *error);

/* No delay for small writes, and a bound on how long a dead peer goes unnoticed. */
int vgpu_socket_tune(int fd);
/* Changes that bound. */
int vgpu_socket_set_patience(int fd, unsigned int seconds);

/* For @events of poll(). */
int vgpu_socket_wait(int fd, short events, uint64_t deadline);

/* Sends all of @parts. */
int vgpu_socket_send(int fd, const struct iovec *parts, int count, uint64_t deadline);

/* Waits for at least one byte, and returns how many came. The end of the stream is -ECONNRESET. */
ssize_t vgpu_socket_receive_some(int fd, struct iovec *parts, int count, uint64_t deadline);
/* The same with no deadline, but it spins before it sleeps. */
ssize_t vgpu_socket_receive_soon(int fd, struct iovec *parts, int count, struct spin *spin);
int vgpu_socket_receive(int fd, void *buffer, size_t length, uint64_t deadline);

/* Whether a byte, or the end of the stream, has come. */
bool vgpu_socket_has_news(int fd);

void vgpu_socket_shutdown(int fd);

/* The port at this end, or 0. */
uint16_t vgpu_socket_port(int fd);

/* Turns the IPv4-mapped address of a dual-stack socket into the IPv4 one that it stands for. */
void vgpu_address_unmap(struct sockaddr_storage *address);
void vgpu_address_to_endpoint(const struct sockaddr_storage *address,
			      struct vgpu_endpoint *endpoint);

#endif
