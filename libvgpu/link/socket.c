// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/thread.h"
#include "base/util.h"
#include "link/socket.h"

/* getaddrinfo() has no deadline, so it runs in a thread that the caller may leave behind. */
struct lookup {
	atomic_int references;
	struct vgpu_endpoint endpoint;
	struct addrinfo *addresses;
	int status;
};

static void lookup_put(struct lookup *lookup)
{
	if (atomic_fetch_sub(&lookup->references, 1) > 1)
		return;
	if (lookup->addresses)
		freeaddrinfo(lookup->addresses);
	free(lookup);
}

static void *lookup_run(void *argument)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	struct lookup *lookup = argument;
	char port[8];

	snprintf(port, sizeof(port), "%u", lookup->endpoint.port);
	lookup->status = getaddrinfo(lookup->endpoint.host, port, &hints, &lookup->addresses);
	lookup_put(lookup);
	return NULL;
}

/* Returns 0 or an error of getaddrinfo(). */
static int resolve(const struct vgpu_endpoint *endpoint, uint64_t deadline,
		   struct addrinfo **addresses)
{
	struct lookup *lookup = malloc(sizeof(*lookup));
	int status = EAI_AGAIN;
	pthread_t thread;

	if (!lookup)
		return EAI_MEMORY;
	*lookup = (struct lookup){ .references = 2, .endpoint = *endpoint };
	if (pthread_create(&thread, NULL, lookup_run, lookup)) {
		free(lookup);
		return EAI_MEMORY;
	}
	if (!vgpu_thread_await(thread, deadline)) {
		status = lookup->status;
		*addresses = lookup->addresses;
		lookup->addresses = NULL;
	}
	lookup_put(lookup);
	return status;
}

int vgpu_socket_wait(int fd, short events, uint64_t deadline)
{
	struct pollfd watch = { .fd = fd, .events = events };

	if (deadline == VGPU_NO_DEADLINE)
		deadline = UINT64_MAX;
	while (!vgpu_descriptor_is_lost(fd)) {
		uint64_t left = deadline - MIN(vgpu_now_ns(), deadline);
		uint64_t step = MIN(left, VGPU_LOOK_MS * NSEC_PER_MSEC);
		struct timespec timeout = vgpu_timespec(step);
		int ready = ppoll(&watch, 1, &timeout, NULL);

		if (ready > 0)
			return vgpu_descriptor_is_lost(fd) ? -EBADF : 0;
		if (ready < 0 && errno != EINTR)
			return -errno;
		if (!ready && step == left)
			return -ETIMEDOUT;
	}
	return -EBADF;
}

int vgpu_socket_set_patience(int fd, unsigned int seconds)
{
	const int keepalive = MAX((int)seconds / 5, 1);
	const struct {
		int level, name, value;
	} options[] = {
		{ SOL_SOCKET, SO_KEEPALIVE, 1 },
		{ IPPROTO_TCP, TCP_KEEPIDLE, keepalive },
		{ IPPROTO_TCP, TCP_KEEPINTVL, keepalive },
		{ IPPROTO_TCP, TCP_USER_TIMEOUT, (int)seconds * 1000 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(options); i++)
		if (setsockopt(fd, options[i].level, options[i].name, &options[i].value,
			       sizeof(int)))
			return -errno;
	return 0;
}

int vgpu_socket_tune(int fd)
{
	if (setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int)))
		return -errno;
	return vgpu_socket_set_patience(fd, VGPU_DEAD_PEER_SECONDS);
}

static int finish_connect(int fd, const struct addrinfo *address, uint64_t deadline)
{
	const struct timeval look = { .tv_sec = VGPU_LOOK_MS / 1000 };
	socklen_t size = sizeof(int);
	int result;

	if (connect(fd, address->ai_addr, address->ai_addrlen) && errno != EINPROGRESS)
		return -errno;
	result = vgpu_socket_wait(fd, POLLOUT, deadline);
	if (result)
		return result;
	if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &result, &size) || fcntl(fd, F_SETFL, 0) ||
	    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &look, sizeof(look)) ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &look, sizeof(look)))
		return -errno;
	return result ? -result : vgpu_socket_tune(fd);
}

static int connect_address(const struct addrinfo *address, uint64_t deadline)
{
	int fd = vgpu_descriptor_keep(
		socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	int result;

	if (fd < 0)
		return -errno;
	result = finish_connect(fd, address, deadline);
	if (!result)
		return fd;
	vgpu_descriptor_close(fd);
	return result;
}

int vgpu_socket_connect(const struct vgpu_endpoint *endpoint, uint64_t deadline,
			struct vgpu_error *error)
{
	struct addrinfo *addresses = NULL;
	int status = resolve(endpoint, deadline, &addresses);
	int fd = -EHOSTUNREACH;

	if (status)
		return vgpu_fail(error,
				 "cannot find the host %s: %s; check its name, or give its address",
				 endpoint->host, gai_strerror(status));

	for (struct addrinfo *address = addresses; address && fd < 0; address = address->ai_next) {
		uint64_t now = MIN(vgpu_now_ns(), deadline);

		/* A silent address must leave time for the next. */
		fd = connect_address(address, address->ai_next ? (now + deadline) / 2 : deadline);
	}
	freeaddrinfo(addresses);

	if (fd < 0)
		return vgpu_fail(
			error,
			"cannot reach %s: %s; check that vgpud runs there and that no firewall blocks its port",
			endpoint->name, strerror(-fd));
	return fd;
}

/* After a failed call: 0 if it is to be made again. */
static int prepare_retry(int fd, short events, uint64_t deadline)
{
	if (errno == EAGAIN)
		return vgpu_socket_wait(fd, events, deadline);
	return errno == EINTR ? 0 : -errno;
}

int vgpu_socket_send(int fd, const struct iovec *parts, int count, uint64_t deadline)
{
	int flags = MSG_NOSIGNAL | (deadline == VGPU_NO_DEADLINE ? 0 : MSG_DONTWAIT);
	size_t done = 0; /* of the first part */

	while (count) {
		struct msghdr message = { .msg_iov = (struct iovec *)parts,
					  .msg_iovlen = MIN(count, IOV_MAX) };
		ssize_t sent;

		if (vgpu_descriptor_is_lost(fd))
			return -EBADF;
		sent = done ? send(fd, (char *)parts->iov_base + done, parts->iov_len - done, flags)
			    : sendmsg(fd, &message, flags);
		if (sent < 0) {
			int result = prepare_retry(fd, POLLOUT, deadline);

			if (result)
				return result;
			continue;
		}
		for (done += sent; count && done >= parts->iov_len; parts++, count--)
			done -= parts->iov_len;
	}
	return 0;
}

static ssize_t receive_message(int fd, struct msghdr *message, int flags)
{
	if (!vgpu_descriptor_is_lost(fd))
		return recvmsg(fd, message, flags);
	errno = EBADF;
	return -1;
}

ssize_t vgpu_socket_receive_some(int fd, struct iovec *parts, int count, uint64_t deadline)
{
	struct msghdr message = { .msg_iov = parts, .msg_iovlen = count };
	int result = 0;

	while (!result) {
		ssize_t received = receive_message(fd, &message,
						   deadline == VGPU_NO_DEADLINE ? 0 : MSG_DONTWAIT);

		if (received >= 0)
			return received ? received : -ECONNRESET;
		result = prepare_retry(fd, POLLIN, deadline);
	}
	return result;
}

bool vgpu_socket_has_news(int fd)
{
	return poll(&(struct pollfd){ .fd = fd, .events = POLLIN }, 1, 0) > 0;
}

void vgpu_socket_shutdown(int fd)
{
	if (!vgpu_descriptor_is_lost(fd))
		shutdown(fd, SHUT_RDWR);
}

struct attempt {
	int fd;
	struct msghdr message;
	ssize_t received;
};

static bool try_to_receive(void *argument)
{
	struct attempt *attempt = argument;

	attempt->received = receive_message(attempt->fd, &attempt->message, MSG_DONTWAIT);
	return attempt->received >= 0 || errno != EAGAIN;
}

ssize_t vgpu_socket_receive_soon(int fd, struct iovec *parts, int count, struct spin *spin)
{
	struct attempt attempt = { fd, { .msg_iov = parts, .msg_iovlen = count }, 0 };

	if (!spin_until(spin, try_to_receive, &attempt))
		return vgpu_socket_receive_some(fd, parts, count, VGPU_NO_DEADLINE);
	if (attempt.received < 0)
		return -errno;
	return attempt.received ?: -ECONNRESET;
}

int vgpu_socket_receive(int fd, void *buffer, size_t length, uint64_t deadline)
{
	for (size_t done = 0; done < length;) {
		struct iovec rest = { (char *)buffer + done, length - done };
		ssize_t received = vgpu_socket_receive_some(fd, &rest, 1, deadline);

		if (received < 0)
			return (int)received;
		done += received;
	}
	return 0;
}

uint16_t vgpu_socket_port(int fd)
{
	/* IPv4 has its port in the same place. */
	struct sockaddr_in6 address = { 0 };

	getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
	return ntohs(address.sin6_port);
}

void vgpu_address_unmap(struct sockaddr_storage *address)
{
	struct sockaddr_in ipv4 = { .sin_family = AF_INET };
	struct sockaddr_in6 ipv6;

	memcpy(&ipv6, address, sizeof(ipv6));
	if (address->ss_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr))
		return;
	ipv4.sin_port = ipv6.sin6_port;
	ipv4.sin_addr.s_addr = ipv6.sin6_addr.s6_addr32[3];
	memset(address, 0, sizeof(*address));
	memcpy(address, &ipv4, sizeof(ipv4));
}

void vgpu_address_to_endpoint(const struct sockaddr_storage *address,
			      struct vgpu_endpoint *endpoint)
{
	char host[sizeof(endpoint->host)] = "unknown";
	char port[8] = "0";

	getnameinfo((const struct sockaddr *)address, sizeof(*address), host, sizeof(host), port,
		    sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV);
	vgpu_endpoint_set(endpoint, host, strtoul(port, NULL, 10));
}
