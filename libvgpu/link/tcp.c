// SPDX-License-Identifier: MIT
#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "base/util.h"
#include "link/socket.h"
#include "link/stream.h"

/* Enough for many small replies, yet a small share of a payload frame. */
#define READ_AHEAD (8 * KIB)

struct tcp_link {
	struct vgpu_link link;
	int fd;
	atomic_bool shut;
	struct spin spin;
	size_t start, end; /* of what is unread in @ahead */
	char ahead[READ_AHEAD];
};

static struct tcp_link *to_tcp(struct vgpu_link *link)
{
	return container_of(link, struct tcp_link, link);
}

static int tcp_send(struct vgpu_link *link, const struct iovec *parts, int count)
{
	return vgpu_socket_send(to_tcp(link)->fd, parts, count, VGPU_NO_DEADLINE);
}

static int tcp_receive(struct vgpu_link *link, void *buffer, size_t length)
{
	struct tcp_link *tcp = to_tcp(link);
	size_t done = MIN(length, tcp->end - tcp->start);

	if (tcp->shut)
		return -ESHUTDOWN;
	if (done)
		memcpy(buffer, tcp->ahead + tcp->start, done);
	tcp->start += done;

	while (done < length) {
		/* The caller's bytes land in place; only what follows them is buffered. */
		struct iovec parts[] = { { (char *)buffer + done, length - done },
					 { tcp->ahead, sizeof(tcp->ahead) } };
		ssize_t received = vgpu_socket_receive_soon(tcp->fd, parts, 2, &tcp->spin);

		if (received < 0)
			return (int)received;
		done += received;
		tcp->start = 0;
		tcp->end = done > length ? done - length : 0;
	}
	return 0;
}

static bool tcp_has_bytes(struct vgpu_link *link)
{
	const struct tcp_link *tcp = to_tcp(link);

	return tcp->start < tcp->end || vgpu_socket_has_news(tcp->fd);
}

static void tcp_shutdown(struct vgpu_link *link)
{
	to_tcp(link)->shut = true;
	vgpu_socket_shutdown(to_tcp(link)->fd);
}

static void tcp_abandon(struct vgpu_link *link)
{
	vgpu_descriptor_close(to_tcp(link)->fd);
	to_tcp(link)->fd = -1;
}

static void tcp_destroy(struct vgpu_link *link)
{
	tcp_abandon(link);
	free(to_tcp(link));
}

static const struct vgpu_link_ops tcp_ops = {
	.send = tcp_send,
	.receive = tcp_receive,
	.has_bytes = tcp_has_bytes,
	.shutdown = tcp_shutdown,
	.abandon = tcp_abandon,
	.destroy = tcp_destroy,
};

struct vgpu_link *vgpu_tcp_create(int fd)
{
	struct tcp_link *tcp = calloc(1, sizeof(*tcp));

	if (!tcp)
		return NULL;
	tcp->link.ops = &tcp_ops;
	tcp->fd = fd;
	return &tcp->link;
}
