// SPDX-License-Identifier: MIT
/* Finding an RDMA device, and meeting there the one other end that has the token. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/util.h"
#include "link/rdma_worker.h"

#define RESOLVE_TIMEOUT_MS 5000
#define BACKLOG 16

union address {
	struct sockaddr any;
	struct sockaddr_in v4;
	struct sockaddr_in6 v6;
};

struct vgpu_rdma_listener {
	struct rdma_cm_id *id;
	struct vgpu_rdma_offer offer;
};

/* A dual-stack socket reports IPv4 addresses as mapped, which the connection manager refuses. */
static union address with_port(const struct sockaddr *given, uint16_t port)
{
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)given;
	union address address = { .v4 = { .sin_family = AF_INET, .sin_port = htons(port) } };

	if (given->sa_family == AF_INET) {
		address.v4.sin_addr = ((const struct sockaddr_in *)given)->sin_addr;
	} else if (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr)) {
		address.v4.sin_addr.s_addr = v6->sin6_addr.s6_addr32[3];
	} else {
		address.v6 = *v6;
		address.v6.sin6_port = htons(port);
	}
	return address;
}

static int fail_no_device(struct vgpu_error *error, const char *verb, const struct sockaddr *given)
{
	union address address = with_port(given, 0);
	char text[NI_MAXHOST] = "that address";

	getnameinfo(&address.any, sizeof(address), text, sizeof(text), NULL, 0, NI_NUMERICHOST);
	return vgpu_fail(error, "no RDMA device %s %s: check 'rdma link', or use --link tls", verb,
			 text);
}

/* An id with a channel of its own, which never blocks. */
static struct rdma_cm_id *id_open(void)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	struct rdma_cm_id *id;

	if (!channel)
		return NULL;
	if (fcntl(channel->fd, F_SETFL, O_NONBLOCK) ||
	    rdma_create_id(channel, &id, NULL, RDMA_PS_TCP)) {
		rdma_destroy_event_channel(channel);
		return NULL;
	}
	return id;
}

static void id_close(struct rdma_cm_id *id)
{
	struct rdma_event_channel *channel;

	if (!id)
		return;
	channel = id->channel;
	rdma_destroy_id(id);
	rdma_destroy_event_channel(channel);
}

static int next_event(struct rdma_cm_id *id, uint64_t deadline, struct rdma_cm_event **event)
{
	struct pollfd channel = { .fd = id->channel->fd, .events = POLLIN };

	for (uint64_t now; (now = vgpu_now_ns()) < deadline;) {
		if (!rdma_get_cm_event(id->channel, event))
			return 0;
		if (errno != EAGAIN)
			break;
		poll(&channel, 1, DIV_ROUND_UP(deadline - now, NSEC_PER_MSEC));
	}
	return -ETIMEDOUT;
}

int vgpu_rdma_check_local(const struct sockaddr *local, struct vgpu_error *error)
{
	union address address = with_port(local, 0);
	struct rdma_cm_id *id = id_open();
	bool found = id && !rdma_bind_addr(id, &address.any) && id->verbs;

	id_close(id);
	return found ? 0 : fail_no_device(error, "has the address", local);
}

static bool next_event_is(struct rdma_cm_id *id, enum rdma_cm_event_type type, uint64_t deadline)
{
	struct rdma_cm_event *event;
	bool matches;

	if (next_event(id, deadline, &event))
		return false;
	matches = event->event == type;
	rdma_ack_cm_event(event);
	return matches;
}

static bool resolve(struct rdma_cm_id *id, union address remote, uint64_t deadline)
{
	return !rdma_resolve_addr(id, NULL, &remote.any, RESOLVE_TIMEOUT_MS) &&
	       next_event_is(id, RDMA_CM_EVENT_ADDR_RESOLVED, deadline) && id->verbs;
}

int vgpu_rdma_check_route(const struct sockaddr *remote, struct vgpu_error *error)
{
	uint64_t deadline = vgpu_now_ns() + RESOLVE_TIMEOUT_MS * NSEC_PER_MSEC;
	struct rdma_cm_id *id = id_open();
	bool found = id && resolve(id, with_port(remote, 0), deadline);

	id_close(id);
	return found ? 0 : fail_no_device(error, "reaches", remote);
}

/* A loopback or wildcard address binds to no device. Returns 0 or a negative errno. */
static int listen_at(struct vgpu_rdma_listener *listener, union address address)
{
	id_close(listener->id);
	listener->id = id_open();
	if (!listener->id)
		return -ENODEV;
	if (rdma_bind_addr(listener->id, &address.any))
		return -errno;
	if (!listener->id->verbs)
		return -ENODEV;
	/* iWARP shares its ports with TCP, and learns only here that one is taken. */
	return rdma_listen(listener->id, BACKLOG) ? -errno : 0;
}

/* Workers that start together begin at different ports. Returns the port or a negative errno. */
static int listen_in_range(struct vgpu_rdma_listener *listener, const struct sockaddr *local,
			   uint16_t port_min, uint16_t port_max)
{
	int count = port_max - port_min + 1;

	for (int i = 0; i < count; i++) {
		uint16_t port = port_min + (getpid() + i) % count;
		int err = listen_at(listener, with_port(local, port));

		if (err != -EADDRINUSE)
			return err ?: port;
	}
	return -EADDRINUSE;
}

static int listener_start(struct vgpu_rdma_listener *listener, const struct sockaddr *local,
			  uint16_t port_min, uint16_t port_max, struct vgpu_error *error)
{
	struct vgpu_rdma_offer *offer = &listener->offer;
	int port = listen_in_range(listener, local, port_min, port_max);

	if (port == -ENODEV || port == -EADDRNOTAVAIL)
		return fail_no_device(error, "has the address", local);
	if (port < 0)
		return vgpu_fail(error, "cannot take an RDMA port from %u to %u (%s): use others",
				 port_min, port_max, strerror(-port));
	if (getentropy(offer, sizeof(*offer)))
		return vgpu_fail(error, "cannot make tokens: %m");
	offer->port = port;
	return 0;
}

struct vgpu_rdma_listener *vgpu_rdma_listen(const struct sockaddr *local, uint16_t port_min,
					    uint16_t port_max, struct vgpu_rdma_offer *offer,
					    struct vgpu_error *error)
{
	struct vgpu_rdma_listener *listener = calloc(1, sizeof(*listener));

	if (!listener) {
		vgpu_fail(error, "out of memory");
		return NULL;
	}
	if (listener_start(listener, local, port_min, port_max, error)) {
		vgpu_rdma_listener_close(listener);
		return NULL;
	}
	*offer = listener->offer;
	return listener;
}

void vgpu_rdma_listener_close(struct vgpu_rdma_listener *listener)
{
	id_close(listener->id);
	free(listener);
}

/* Compares the tokens in constant time. */
static bool read_hello(const struct rdma_conn_param *param, const uint8_t token[VGPU_TOKEN_SIZE],
		       struct vgpu_hello *hello)
{
	uint8_t difference = 0;

	if (param->private_data_len < sizeof(*hello))
		return false;
	memcpy(hello, param->private_data, sizeof(*hello));
	for (int i = 0; i < VGPU_TOKEN_SIZE; i++)
		difference |= hello->token[i] ^ token[i];
	return !difference && le32toh(hello->magic) == VGPU_RDMA_MAGIC &&
	       le32toh(hello->version) == VGPU_RDMA_VERSION &&
	       le32toh(hello->receives) >= VGPU_MIN_CREDITS;
}

static struct rdma_cm_id *await_client(struct vgpu_rdma_listener *listener, uint64_t deadline,
				       struct vgpu_hello *hello)
{
	struct rdma_cm_event *event;

	while (!next_event(listener->id, deadline, &event)) {
		struct rdma_cm_id *id = event->id;
		bool is_request = event->event == RDMA_CM_EVENT_CONNECT_REQUEST;
		bool is_client = is_request && read_hello(&event->param.conn,
							  listener->offer.client_token, hello);

		rdma_ack_cm_event(event);
		if (is_client)
			return id;
		if (is_request) {
			rdma_reject(id, NULL, 0);
			rdma_destroy_id(id);
		}
	}
	return NULL;
}

static struct vgpu_link *fail_connection(struct vgpu_error *error, int err)
{
	vgpu_fail(error, "the RDMA connection failed (%s): %s", strerror(-err),
		  err == -ENOMEM ? "raise vgpud's limit of locked memory (ulimit -l)"
				 : "check the RDMA network, or use --link tls");
	return NULL;
}

struct vgpu_link *vgpu_rdma_accept(struct vgpu_rdma_listener *listener, unsigned int timeout_ms,
				   struct vgpu_error *error)
{
	uint64_t deadline = vgpu_now_ns() + timeout_ms * NSEC_PER_MSEC;
	struct vgpu_link *link = NULL;
	struct vgpu_hello hello;
	struct rdma_cm_id *id = await_client(listener, deadline, &hello);
	int err = -ETIMEDOUT;

	if (id) {
		/* The channel passes to the link. */
		rdma_destroy_id(listener->id);
		listener->id = NULL;
		err = vgpu_rdma_worker_start(id, &hello, listener->offer.worker_token, deadline,
					     &link);
	}
	vgpu_rdma_listener_close(listener);
	return err ? fail_connection(error, err) : link;
}

int vgpu_rdma_await_hello(struct rdma_cm_id *id, const uint8_t token[VGPU_TOKEN_SIZE],
			  uint64_t deadline_ns, struct vgpu_hello *hello)
{
	struct rdma_cm_event *event;
	int err = next_event(id, deadline_ns, &event);

	if (err)
		return err;
	if (event->event != RDMA_CM_EVENT_ESTABLISHED)
		err = -ECONNREFUSED;
	else if (!read_hello(&event->param.conn, token, hello))
		err = -EKEYREJECTED;
	rdma_ack_cm_event(event);
	return err;
}

struct vgpu_link *vgpu_rdma_dial(const struct sockaddr *remote, const struct vgpu_rdma_offer *offer,
				 unsigned int timeout_ms, struct vgpu_error *error)
{
	uint64_t deadline = vgpu_now_ns() + timeout_ms * NSEC_PER_MSEC;
	struct rdma_cm_id *id = id_open();
	struct vgpu_link *link = NULL;
	int err = -EHOSTUNREACH;

	if (id && resolve(id, with_port(remote, offer->port), deadline) &&
	    !rdma_resolve_route(id, RESOLVE_TIMEOUT_MS) &&
	    next_event_is(id, RDMA_CM_EVENT_ROUTE_RESOLVED, deadline))
		err = vgpu_rdma_worker_connect(id, offer, deadline, &link);
	else
		id_close(id);
	return err ? fail_connection(error, err) : link;
}
