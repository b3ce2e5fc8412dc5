// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "link/socket.h"
#include "tools/vgpud/door.h"
#include "tools/vgpud/lobby.h"

#define VISIT_SECONDS 30
/* A dead client's place is free a moment after its parent has started the next. */
#define QUEUE_SECONDS 1
/* Few enough that a flood cannot push a visitor out before it has been listened to. */
#define ACCEPTS_PER_TURN 16
#define LOG_BURST 20

static void dismiss(struct lobby *lobby, struct visitor *visitor)
{
	close(visitor->fd);
	for (unsigned int i = 0; i < lobby->count; i++)
		if (&lobby->visitors[i] != visitor && lobby->visitors[i].source == visitor->source)
			lobby->visitors[i].neighbours--;
	*visitor = lobby->visitors[--lobby->count];
}

/* The oldest visitor of the source that holds most seats goes, so a flood displaces itself. */
static void make_room(struct lobby *lobby)
{
	struct visitor *victim = lobby->visitors;

	for (unsigned int i = 1; i < lobby->count; i++) {
		struct visitor *visitor = &lobby->visitors[i];

		if (visitor->neighbours > victim->neighbours ||
		    (visitor->neighbours == victim->neighbours &&
		     visitor->deadline < victim->deadline))
			victim = visitor;
	}
	dismiss(lobby, victim);
}

static uint64_t source_of(const struct sockaddr_storage *address)
{
	uint64_t network;

	if (address->ss_family == AF_INET)
		return ((const struct sockaddr_in *)address)->sin_addr.s_addr;
	memcpy(&network, &((const struct sockaddr_in6 *)address)->sin6_addr, sizeof(network));
	return network;
}

/* A new socket's buffer has room for all that the daemon says on it. */
static bool say(int fd, const void *message, size_t length)
{
	return send(fd, message, length, MSG_DONTWAIT | MSG_NOSIGNAL) == (ssize_t)length;
}

static void greet(struct lobby *lobby, int fd, const struct sockaddr_storage *address)
{
	struct visitor *visitor;

	if (lobby->count == LOBBY_SEATS)
		make_room(lobby);
	visitor = &lobby->visitors[lobby->count];
	*visitor = (struct visitor){
		.fd = fd,
		.deadline = vgpu_now_ns() + VISIT_SECONDS * NSEC_PER_SEC,
		.address = *address,
		.source = source_of(address),
		.greeting = { .magic = htole32(VGPU_HANDSHAKE_MAGIC),
			      .version = htole16(VGPU_PROTOCOL_VERSION),
			      .min_version = htole16(VGPU_PROTOCOL_VERSION) },
	};
	for (unsigned int i = 0; i < lobby->count; i++) {
		if (lobby->visitors[i].source == visitor->source) {
			lobby->visitors[i].neighbours++;
			visitor->neighbours++;
		}
	}
	lobby->count++;

	memcpy(visitor->greeting.identity, lobby->host->identity, VGPU_IDENTITY_SIZE);
	if (getentropy(visitor->greeting.nonce, VGPU_NONCE_SIZE) || vgpu_socket_tune(fd) ||
	    !say(fd, &visitor->greeting, sizeof(visitor->greeting)))
		dismiss(lobby, visitor);
}

int lobby_accept(struct lobby *lobby, int listener)
{
	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		struct sockaddr_storage address = { 0 };
		socklen_t size = sizeof(address);
		int fd = accept4(listener, (struct sockaddr *)&address, &size, SOCK_CLOEXEC);

		if (fd >= 0) {
			vgpu_address_unmap(&address);
			greet(lobby, fd, &address);
		} else if (errno == EAGAIN) {
			break;
		} else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS ||
			   errno == ENOMEM) {
			return -1;
		}
	}
	return 0;
}

int lobby_watch(const struct lobby *lobby, struct pollfd *watches)
{
	uint64_t first = UINT64_MAX;
	uint64_t now = vgpu_now_ns();

	for (unsigned int i = 0; i < lobby->count; i++) {
		const struct visitor *visitor = &lobby->visitors[i];

		watches[i] = (struct pollfd){ .fd = visitor->is_queued ? -1 : visitor->fd,
					      .events = POLLIN };
		first = MIN(first, visitor->deadline);
	}
	if (!lobby->count)
		return -1;
	return first > now ? (int)DIV_ROUND_UP(first - now, NSEC_PER_MSEC) : 0;
}

/* Strangers get a line a second, after a first burst: they must not fill the disk. */
static bool may_log(struct lobby *lobby)
{
	uint64_t now = vgpu_now_ns();
	uint64_t next = MAX(lobby->log_credit_at, now) + NSEC_PER_SEC;

	if (next > now + LOG_BURST * NSEC_PER_SEC)
		return false;
	lobby->log_credit_at = next;
	return true;
}

static void note_refusal(struct lobby *lobby, const struct visitor *visitor, const char *peer,
			 enum vgpu_verdict_code code)
{
	if (le32toh(visitor->request.magic) != VGPU_HANDSHAKE_MAGIC)
		return;
	lobby->clients->refused[code]++;
	if (!may_log(lobby))
		return;
	if (code == VGPU_REFUSED_VERSION)
		vgpu_log("refused %s: it speaks protocol version %u, and this host version %u",
			 peer, le16toh(visitor->request.version), VGPU_PROTOCOL_VERSION);
	else
		vgpu_log("refused %s: %s", peer, refusals[code].reason);
}

static void judge(struct lobby *lobby, const struct visitor *visitor, struct ticket *ticket,
		  enum vgpu_verdict_code code)
{
	struct vgpu_verdict verdict = { .code = htole32(code) };

	ticket->fd = visitor->fd;
	ticket->pid = le32toh(visitor->request.pid);
	ticket->purpose = le16toh(visitor->request.purpose);
	ticket->link = le16toh(visitor->request.link);
	vgpu_address_to_endpoint(&visitor->address, &ticket->peer);

	/* A returning client has signed with its worker's secret, which only the worker knows. */
	if (vgpu_purpose_needs_pass(ticket->purpose) &&
	    (code == VGPU_REFUSED_KEY || code == VGPU_ACCEPTED)) {
		code = door_knock(lobby->knocker, visitor->fd, &visitor->greeting,
				  &visitor->request);
		if (code == VGPU_ACCEPTED)
			return;
		verdict.code = htole32(code);
	}
	if (code == VGPU_ACCEPTED)
		verdict = host_grant(lobby->host, &visitor->request, ticket->tenant->gpus, ticket);
	if (le32toh(verdict.code) == VGPU_ACCEPTED)
		verdict.code = htole32(clients_start(lobby->clients, ticket));
	/* A watcher cannot know whether the worker has ended already. */
	if (le32toh(verdict.code) != VGPU_ACCEPTED &&
	    (code != VGPU_REFUSED_GONE || ticket->purpose == VGPU_PURPOSE_RESUME))
		note_refusal(lobby, visitor, ticket->peer.name, le32toh(verdict.code));

	/* The child is silent until the client, having read this, starts TLS. */
	say(visitor->fd, &verdict, sizeof(verdict));
}

static bool must_queue(struct visitor *visitor, const struct tenant *tenant, uint64_t now)
{
	if (le16toh(visitor->request.purpose) != VGPU_PURPOSE_WORK ||
	    tenant->clients < tenant->max_clients)
		return false;
	if (!visitor->is_queued)
		visitor->deadline = now + QUEUE_SECONDS * NSEC_PER_SEC;
	visitor->is_queued = true;
	return now < visitor->deadline;
}

/* Returns whether the visit goes on. */
static bool listen_to(struct lobby *lobby, struct visitor *visitor, uint64_t now)
{
	struct ticket ticket = { 0 };
	enum vgpu_verdict_code code;
	size_t missing;
	bool queues;

	while ((missing = tenants_check(&lobby->clients->tenants, &visitor->greeting,
					&visitor->request, visitor->received, &code, &ticket))) {
		ssize_t received = recv(visitor->fd, (char *)&visitor->request + visitor->received,
					missing, MSG_DONTWAIT);

		if (received <= 0)
			return received < 0 && errno == EAGAIN;
		visitor->received += received;
	}
	queues = code == VGPU_ACCEPTED && must_queue(visitor, ticket.tenant, now);
	if (!queues)
		judge(lobby, visitor, &ticket, code);
	explicit_bzero(ticket.psk, sizeof(ticket.psk));
	return queues;
}

void lobby_serve(struct lobby *lobby, const struct pollfd *watches)
{
	uint64_t now = vgpu_now_ns();

	/* Backwards, since the last visitor takes the seat of one who leaves. */
	for (unsigned int i = lobby->count; i--;) {
		struct visitor *visitor = &lobby->visitors[i];

		if (((watches[i].revents || visitor->is_queued) &&
		     !listen_to(lobby, visitor, now)) ||
		    visitor->deadline <= now)
			dismiss(lobby, visitor);
	}
}
