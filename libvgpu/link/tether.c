// SPDX-License-Identifier: MIT
#include <stdlib.h>

#include "base/descriptor.h"
#include "base/util.h"
#include "link/socket.h"
#include "link/tether.h"

struct tether {
	struct vgpu_link link;
	struct vgpu_link *inner;
	int fd;
};

static struct tether *to_tether(struct vgpu_link *link)
{
	return container_of(link, struct tether, link);
}

static int tether_send(struct vgpu_link *link, const struct iovec *parts, int count)
{
	struct vgpu_link *inner = to_tether(link)->inner;

	return inner->ops->send(inner, parts, count);
}

static int tether_receive(struct vgpu_link *link, void *buffer, size_t length)
{
	struct vgpu_link *inner = to_tether(link)->inner;

	return inner->ops->receive(inner, buffer, length);
}

static bool tether_has_bytes(struct vgpu_link *link)
{
	struct vgpu_link *inner = to_tether(link)->inner;

	return inner->ops->has_bytes(inner);
}

static void tether_shutdown(struct vgpu_link *link)
{
	struct tether *tether = to_tether(link);

	tether->inner->ops->shutdown(tether->inner);
	vgpu_socket_shutdown(tether->fd);
}

static void tether_abandon(struct vgpu_link *link)
{
	struct tether *tether = to_tether(link);

	tether->inner->ops->abandon(tether->inner);
	vgpu_descriptor_close(tether->fd);
	tether->fd = -1;
}

static void tether_destroy(struct vgpu_link *link)
{
	struct tether *tether = to_tether(link);

	tether->inner->ops->destroy(tether->inner);
	vgpu_descriptor_close(tether->fd);
	free(tether);
}

static int tether_window_open(struct vgpu_link *link, void *address, size_t length,
			      enum vgpu_access access, struct vgpu_window *window)
{
	struct vgpu_link *inner = to_tether(link)->inner;

	return inner->ops->window_open(inner, address, length, access, window);
}

static void tether_window_close(struct vgpu_link *link, const struct vgpu_window *window)
{
	struct vgpu_link *inner = to_tether(link)->inner;

	inner->ops->window_close(inner, window);
}

static const struct vgpu_link_ops tether_ops = {
	.send = tether_send,
	.receive = tether_receive,
	.has_bytes = tether_has_bytes,
	.shutdown = tether_shutdown,
	.abandon = tether_abandon,
	.destroy = tether_destroy,
	.window_open = tether_window_open,
	.window_close = tether_window_close,
};

struct vgpu_link *vgpu_tether_create(struct vgpu_link *inner, int fd)
{
	struct tether *tether = malloc(sizeof(*tether));

	if (!tether)
		return NULL;
	*tether = (struct tether){ .link.ops = &tether_ops, .inner = inner, .fd = fd };
	return &tether->link;
}
