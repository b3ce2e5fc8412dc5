// SPDX-License-Identifier: MIT
/* The client's end of the RDMA link: a thin layer over /dev/vgpuN. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "base/descriptor.h"
#include "base/util.h"
#include "link/rdma.h"
#include "link/rdma_ring.h"
#include "link/socket.h"

struct client {
	struct vgpu_ring ring;
	int fd;
};

static struct client *client_of(struct vgpu_link *link)
{
	return container_of(link, struct client, ring.link);
}

/* To a file that has taken the node's number, the module's commands mean nothing. */
static int control(struct vgpu_link *link, unsigned long command, void *argument)
{
	return ioctl(client_of(link)->fd, command, argument) ? -errno : 0;
}

static int client_doorbell(struct vgpu_ring *ring)
{
	return control(&ring->link, VGPU_IOC_DOORBELL, NULL);
}

static int client_sleep(struct vgpu_ring *ring, enum vgpu_ring_need need)
{
	struct pollfd node = { .fd = client_of(&ring->link)->fd,
			       .events = need == VGPU_RING_BYTES ? POLLIN : POLLOUT };

	if (poll(&node, 1, VGPU_LOOK_MS) < 0)
		return errno == EINTR ? 0 : -errno;
	/* A reply is spared the system call that asks whose descriptor this is. */
	if (need == VGPU_RING_BYTES && vgpu_ring_has_bytes(&ring->link))
		return 0;
	if (vgpu_descriptor_is_lost(node.fd))
		return -EBADF;
	/* The doorbell of an ended connection gives the cause. */
	return node.revents & (POLLHUP | POLLNVAL) ? client_doorbell(ring) : 0;
}

static void client_shutdown(struct vgpu_link *link)
{
	client_of(link)->ring.shut_down = true;
	control(link, VGPU_IOC_DISCONNECT, NULL);
}

static void client_abandon(struct vgpu_link *link)
{
	struct client *client = client_of(link);

	/* The child has no such mappings, and may come to use their addresses. */
	client->ring.shut_down = true;
	client->ring.outbox = NULL;
	client->ring.inbox = NULL;
	vgpu_descriptor_close(client->fd);
	client->fd = -1;
}

static void client_destroy(struct vgpu_link *link)
{
	struct client *client = client_of(link);

	if (client->ring.outbox)
		munmap(client->ring.outbox, sizeof(struct vgpu_area));
	if (client->ring.inbox)
		munmap((void *)client->ring.inbox, sizeof(struct vgpu_area));
	vgpu_descriptor_close(client->fd);
	free(client);
}

static int client_window_open(struct vgpu_link *link, void *address, size_t length,
			      enum vgpu_access access, struct vgpu_window *window)
{
	struct vgpu_ioc_window request = {
		.address = (uintptr_t)address,
		.length = length,
		.access = access == VGPU_WORKER_READS ? VGPU_WINDOW_READ : VGPU_WINDOW_WRITE,
	};
	int err = control(link, VGPU_IOC_WINDOW_OPEN, &request);

	if (err)
		return err;
	*window = (struct vgpu_window){ .address = request.remote_address,
					.length = request.length,
					.key = request.key,
					.id = request.id };
	return 0;
}

static void client_window_close(struct vgpu_link *link, const struct vgpu_window *window)
{
	uint32_t id = window->id;

	/* It fails only if the connection has ended, and that closes every window. */
	control(link, VGPU_IOC_WINDOW_CLOSE, &id);
}

static const struct vgpu_link_ops client_ops = {
	.send = vgpu_ring_send,
	.receive = vgpu_ring_receive,
	.has_bytes = vgpu_ring_has_bytes,
	.shutdown = client_shutdown,
	.abandon = client_abandon,
	.destroy = client_destroy,
	.window_open = client_window_open,
	.window_close = client_window_close,
};

static void *map_area(int fd, int protection, off_t offset)
{
	void *area = mmap(NULL, sizeof(struct vgpu_area), protection, MAP_SHARED, fd, offset);

	return area == MAP_FAILED ? NULL : area;
}

static int client_connect(struct client *client, const struct vgpu_rdma_offer *offer,
			  unsigned int timeout_ms)
{
	struct vgpu_ioc_connect request = {
		.timeout_ms = MAX(1, MIN(timeout_ms, VGPU_CONNECT_MAX_MS)),
		.port = offer->port,
	};
	struct vgpu_ring *ring = &client->ring;
	int err;

	memcpy(request.client_token, offer->client_token, VGPU_TOKEN_SIZE);
	memcpy(request.worker_token, offer->worker_token, VGPU_TOKEN_SIZE);
	err = control(&ring->link, VGPU_IOC_CONNECT, &request);
	if (err)
		return err;
	ring->outbox = map_area(client->fd, PROT_READ | PROT_WRITE, VGPU_MMAP_OUTBOX);
	if (!ring->outbox)
		return -errno;
	ring->inbox = map_area(client->fd, PROT_READ, VGPU_MMAP_INBOX);
	return ring->inbox ? 0 : -errno;
}

static const char *explain(int cause)
{
	switch (cause) {
	case EHOSTUNREACH:
		return "no RDMA device reaches it; check 'rdma link', or attach with --link tls";
	case EOPNOTSUPP:
		return "the adapter lacks fast registration of 1 MiB, RDMA reads or room in its queues; attach with --link tls";
	case EACCES:
		return "its RDMA ports have changed; detach it and attach it again";
	case ETIMEDOUT:
		return "it does not answer; check the RDMA network, or attach with --link tls";
	case ECONNREFUSED:
	case EKEYREJECTED:
		return "what answers there is not its worker; check that the address is the GPU host's own";
	case ENODEV:
		return "the GPU was detached or the adapter removed; attach it again";
	default:
		return strerror(cause);
	}
}

struct vgpu_link *vgpu_rdma_connect(struct vgpu_attachment *attachment,
				    const struct vgpu_rdma_offer *offer, unsigned int timeout_ms,
				    struct vgpu_error *error)
{
	struct client *client = calloc(1, sizeof(*client));
	int err;

	if (!client) {
		vgpu_attachment_close(attachment);
		vgpu_fail(error, "out of memory");
		return NULL;
	}
	client->ring.link.ops = &client_ops;
	client->ring.doorbell = client_doorbell;
	client->ring.sleep = client_sleep;
	client->fd = attachment->fd;
	attachment->fd = -1;

	err = client_connect(client, offer, timeout_ms);
	if (err) {
		vgpu_fail(error, "cannot connect %s to %s by RDMA: %s", attachment->path,
			  attachment->host, explain(-err));
		client_destroy(&client->ring.link);
		return NULL;
	}
	return &client->ring.link;
}
