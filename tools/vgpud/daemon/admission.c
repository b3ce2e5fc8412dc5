// SPDX-License-Identifier: MIT
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "admission.h"
#include "base/util.h"
#include "link/socket.h"
#include "tools/vgpud/session/resume.h"

#define APPLICATION_SECONDS 30
/* A dead client's place is free a moment after its parent has started the next. */
#define QUEUE_SECONDS 1
/* Few enough that a flood cannot push an applicant out before it has been listened to. */
#define ACCEPTS_PER_TURN 16
#define LOG_BURST 20

static void dismiss(struct admission *admission, struct applicant *applicant)
{
	close(applicant->fd);
	for (unsigned int i = 0; i < admission->count; i++)
		if (&admission->applicants[i] != applicant &&
		    admission->applicants[i].source == applicant->source)
			admission->applicants[i].neighbours--;
	*applicant = admission->applicants[--admission->count];
}

/* The oldest applicant of the source that holds most slots goes, so a flood displaces itself. */
static void make_room(struct admission *admission)
{
	struct applicant *victim = admission->applicants;

	for (unsigned int i = 1; i < admission->count; i++) {
		struct applicant *applicant = &admission->applicants[i];

		if (applicant->neighbours > victim->neighbours ||
		    (applicant->neighbours == victim->neighbours &&
		     applicant->deadline < victim->deadline))
			victim = applicant;
	}
	dismiss(admission, victim);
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

static void greet(struct admission *admission, int fd, const struct sockaddr_storage *address)
{
	struct applicant *applicant;

	if (admission->count == ADMISSION_SLOTS)
		make_room(admission);
	applicant = &admission->applicants[admission->count];
	*applicant = (struct applicant){
		.fd = fd,
		.deadline = vgpu_now_ns() + APPLICATION_SECONDS * NSEC_PER_SEC,
		.address = *address,
		.source = source_of(address),
		.greeting = { .magic = htole32(VGPU_HANDSHAKE_MAGIC),
			      .version = htole16(VGPU_PROTOCOL_VERSION),
			      .min_version = htole16(VGPU_PROTOCOL_VERSION) },
	};
	for (unsigned int i = 0; i < admission->count; i++) {
		if (admission->applicants[i].source == applicant->source) {
			admission->applicants[i].neighbours++;
			applicant->neighbours++;
		}
	}
	admission->count++;

	memcpy(applicant->greeting.identity, admission->host->identity, VGPU_IDENTITY_SIZE);
	if (getentropy(applicant->greeting.nonce, VGPU_NONCE_SIZE) || vgpu_socket_tune(fd) ||
	    !say(fd, &applicant->greeting, sizeof(applicant->greeting)))
		dismiss(admission, applicant);
}

int admission_accept(struct admission *admission, int listener)
{
	for (int i = 0; i < ACCEPTS_PER_TURN; i++) {
		struct sockaddr_storage address = { 0 };
		socklen_t size = sizeof(address);
		int fd = accept4(listener, (struct sockaddr *)&address, &size, SOCK_CLOEXEC);

		if (fd >= 0) {
			vgpu_address_unmap(&address);
			greet(admission, fd, &address);
		} else if (errno == EAGAIN) {
			break;
		} else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS ||
			   errno == ENOMEM) {
			return -1;
		}
	}
	return 0;
}

int admission_watch(const struct admission *admission, struct pollfd *watches)
{
	uint64_t first = UINT64_MAX;
	uint64_t now = vgpu_now_ns();

	for (unsigned int i = 0; i < admission->count; i++) {
		const struct applicant *applicant = &admission->applicants[i];

		watches[i] = (struct pollfd){ .fd = applicant->is_queued ? -1 : applicant->fd,
					      .events = POLLIN };
		first = MIN(first, applicant->deadline);
	}
	if (!admission->count)
		return -1;
	return first > now ? (int)DIV_ROUND_UP(first - now, NSEC_PER_MSEC) : 0;
}

/* Strangers get a line a second, after a first burst: they must not fill the disk. */
static bool may_log(struct admission *admission)
{
	uint64_t now = vgpu_now_ns();
	uint64_t next = MAX(admission->log_credit_at, now) + NSEC_PER_SEC;

	if (next > now + LOG_BURST * NSEC_PER_SEC)
		return false;
	admission->log_credit_at = next;
	return true;
}

static void note_refusal(struct admission *admission, const struct applicant *applicant,
			 const char *peer, enum vgpu_verdict_code code)
{
	if (le32toh(applicant->request.magic) != VGPU_HANDSHAKE_MAGIC)
		return;
	admission->clients->refused[code]++;
	if (!may_log(admission))
		return;
	if (code == VGPU_REFUSED_VERSION)
		vgpu_log("refused %s: it speaks protocol version %u, and this host version %u",
			 peer, le16toh(applicant->request.version), VGPU_PROTOCOL_VERSION);
	else
		vgpu_log("refused %s: %s", peer, refusals[code].reason);
}

static void judge(struct admission *admission, const struct applicant *applicant,
		  struct ticket *ticket, enum vgpu_verdict_code code)
{
	struct vgpu_verdict verdict = { .code = htole32(code) };

	ticket->fd = applicant->fd;
	ticket->pid = le32toh(applicant->request.pid);
	ticket->purpose = le16toh(applicant->request.purpose);
	ticket->link = le16toh(applicant->request.link);
	vgpu_address_to_endpoint(&applicant->address, &ticket->peer);

	/* A returning client has signed with its worker's secret, which only the worker knows. */
	if (vgpu_purpose_needs_pass(ticket->purpose) &&
	    (code == VGPU_REFUSED_KEY || code == VGPU_ACCEPTED)) {
		code = resume_hand_over(admission->handover_socket, applicant->fd,
					&applicant->greeting, &applicant->request);
		if (code == VGPU_ACCEPTED)
			return;
		verdict.code = htole32(code);
	}
	if (code == VGPU_ACCEPTED)
		verdict = host_grant(admission->host, &applicant->request, ticket->tenant->gpus,
				     ticket);
	if (le32toh(verdict.code) == VGPU_ACCEPTED)
		verdict.code = htole32(clients_start(admission->clients, ticket));
	/* A watcher cannot know whether the worker has ended already. */
	if (le32toh(verdict.code) != VGPU_ACCEPTED &&
	    (code != VGPU_REFUSED_GONE || ticket->purpose == VGPU_PURPOSE_RESUME))
		note_refusal(admission, applicant, ticket->peer.name, le32toh(verdict.code));

	/* The child is silent until the client, having read this, starts TLS. */
	say(applicant->fd, &verdict, sizeof(verdict));
}

static bool must_queue(struct applicant *applicant, const struct tenant *tenant, uint64_t now)
{
	if (le16toh(applicant->request.purpose) != VGPU_PURPOSE_WORK ||
	    tenant->clients < tenant->max_clients)
		return false;
	if (!applicant->is_queued)
		applicant->deadline = now + QUEUE_SECONDS * NSEC_PER_SEC;
	applicant->is_queued = true;
	return now < applicant->deadline;
}

/* Returns whether to go on listening. */
static bool listen_to(struct admission *admission, struct applicant *applicant, uint64_t now)
{
	struct ticket ticket = { 0 };
	enum vgpu_verdict_code code;
	size_t missing;
	bool queues;

	while ((missing =
			tenants_check(&admission->clients->tenants, &applicant->greeting,
				      &applicant->request, applicant->received, &code, &ticket))) {
		ssize_t received =
			recv(applicant->fd, (char *)&applicant->request + applicant->received,
			     missing, MSG_DONTWAIT);

		if (received <= 0)
			return received < 0 && errno == EAGAIN;
		applicant->received += received;
	}
	queues = code == VGPU_ACCEPTED && must_queue(applicant, ticket.tenant, now);
	if (!queues)
		judge(admission, applicant, &ticket, code);
	explicit_bzero(ticket.psk, sizeof(ticket.psk));
	return queues;
}

void admission_serve(struct admission *admission, const struct pollfd *watches)
{
	uint64_t now = vgpu_now_ns();

	/* Backwards, since the last applicant takes the slot of one who leaves. */
	for (unsigned int i = admission->count; i--;) {
		struct applicant *applicant = &admission->applicants[i];

		if (((watches[i].revents || applicant->is_queued) &&
		     !listen_to(admission, applicant, now)) ||
		    applicant->deadline <= now)
			dismiss(admission, applicant);
	}
}
