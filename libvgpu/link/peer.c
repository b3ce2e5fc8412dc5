// SPDX-License-Identifier: MIT
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/util.h"
#include "link/peer.h"
#include "link/text.h"

#define PORT_COUNT (VGPU_PEER_PORT_MAX - VGPU_PEER_PORT_MIN + 1)
#define SILENCE_SECONDS 60

int vgpu_peer_way(enum vgpu_peer_way *way, struct vgpu_error *error)
{
	static const char *const names[] = { [VGPU_PEER_AUTO] = "auto",
					     [VGPU_PEER_RDMA] = "rdma",
					     [VGPU_PEER_TLS] = "tls",
					     [VGPU_PEER_RELAY] = "relay" };
	const char *text = vgpu_variable("VGPU_PEER_LINK") ?: "auto";
	char word[8];

	if (!vgpu_trim(text, strlen(text), word, sizeof(word)))
		for (*way = 0; *way < ARRAY_SIZE(names); ++*way)
			if (!strcasecmp(word, names[*way]))
				return 0;
	return vgpu_fail(error, "VGPU_PEER_LINK is \"%.40s\"; give auto, rdma, tls or relay", text);
}

int vgpu_peer_address_parse(const char *text, struct sockaddr_storage *address)
{
	char word[INET6_ADDRSTRLEN];
	void *bytes = &((struct sockaddr_in *)address)->sin_addr;

	if (vgpu_trim(text, strlen(text), word, sizeof(word)))
		return -1;
	*address = (struct sockaddr_storage){ .ss_family = strchr(word, ':') ? AF_INET6 : AF_INET };
	if (address->ss_family == AF_INET6)
		bytes = &((struct sockaddr_in6 *)address)->sin6_addr;
	return inet_pton(address->ss_family, word, bytes) == 1 ? 0 : -1;
}

/* The kernel keeps a connection to itself until it has sent something, so silence costs nothing. */
static int listen_at(struct sockaddr_storage *address, uint16_t port)
{
	int fd = socket(address->ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), error;

	if (fd < 0)
		return -errno;
	if (address->ss_family == AF_INET)
		((struct sockaddr_in *)address)->sin_port = htons(port);
	else
		((struct sockaddr_in6 *)address)->sin6_port = htons(port);

	if (!setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ true }, sizeof(int)) &&
	    !setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){ SILENCE_SECONDS },
			sizeof(int)) &&
	    !bind(fd, (struct sockaddr *)address, sizeof(*address)) && !listen(fd, SOMAXCONN))
		return fd;
	error = errno;
	close(fd);
	return -error;
}

int vgpu_peer_listen(struct sockaddr_storage *address, struct vgpu_error *error)
{
	struct vgpu_endpoint endpoint;
	int fd = -EADDRINUSE;

	/* Workers that start together begin at different ports. */
	for (int i = 0; i < PORT_COUNT && fd == -EADDRINUSE; i++)
		fd = listen_at(address, VGPU_PEER_PORT_MIN + (getpid() + i) % PORT_COUNT);
	if (fd >= 0)
		return fd;
	vgpu_address_to_endpoint(address, &endpoint);
	return vgpu_fail(
		error,
		"cannot listen for another host at %s: %s; check VGPU_PEER_ADDRESS, and that ports %u to %u are allowed",
		endpoint.host, strerror(-fd), VGPU_PEER_PORT_MIN, VGPU_PEER_PORT_MAX);
}

/* A knock is sent in one piece, so nobody is waited for. */
static bool has_knocked(int fd, const struct vgpu_peer_ticket *ticket)
{
	uint8_t knock[sizeof(ticket->knock)];

	return recv(fd, knock, sizeof(knock), MSG_DONTWAIT) == sizeof(knock) &&
	       !CRYPTO_memcmp(knock, ticket->knock, sizeof(knock));
}

static int await_knock(int listener, const struct vgpu_peer_ticket *ticket, uint64_t deadline)
{
	for (uint64_t now; (now = vgpu_now_ns()) < deadline;) {
		struct timespec left = vgpu_timespec(deadline - now);
		int fd;

		ppoll(&(struct pollfd){ .fd = listener, .events = POLLIN }, 1, &left, NULL);
		fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		if (fd < 0 && (errno == EMFILE || errno == ENFILE))
			break;
		if (fd < 0)
			continue;
		if (has_knocked(fd, ticket))
			return fd;
		close(fd);
	}
	return -1;
}

struct vgpu_link *vgpu_peer_accept(int listener, const struct vgpu_peer_ticket *ticket,
				   uint64_t deadline)
{
	int fd = await_knock(listener, ticket, deadline);
	struct vgpu_link *link;

	close(listener);
	if (fd < 0)
		return NULL;
	if (!vgpu_socket_tune(fd) && !vgpu_tls_create(fd, true, ticket->psk, deadline, &link))
		return link;
	close(fd);
	return NULL;
}

struct vgpu_link *vgpu_peer_connect(const struct vgpu_endpoint *endpoint,
				    const struct vgpu_peer_ticket *ticket, uint64_t reach_deadline,
				    uint64_t deadline, struct vgpu_error *error)
{
	struct iovec knock = { (void *)ticket->knock, sizeof(ticket->knock) };
	int fd = vgpu_socket_connect(endpoint, reach_deadline, error), result;
	struct vgpu_link *link = NULL;

	if (fd < 0)
		return NULL;
	result = vgpu_socket_send(fd, &knock, 1, deadline)
			 ?: vgpu_tls_create(fd, false, ticket->psk, deadline, &link);
	if (!result)
		return link;
	vgpu_descriptor_close(fd);
	vgpu_fail(
		error,
		"what listens at %s did not take the ticket: %s; set VGPU_PEER_ADDRESS on that host",
		endpoint->name, strerror(-result));
	return NULL;
}
