// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/thread.h"
#include "link/durable.h"
#include "link/grace.h"
#include "link/socket.h"
#include "link/text.h"
#include "tools/common/tool.h"
#include "tools/vgpud/door.h"
#include "tools/vgpud/welcome.h"

#define DOOR_PREFIX "\0vgpud-worker/"
#define TICK_MS 50

/* Travels with the client's socket. */
struct knock {
	struct vgpu_greeting greeting;
	struct vgpu_request request;
};

/* A returning client's request has one entry. */
#define KNOCK_SIZE (offsetof(struct knock, request) + vgpu_request_size(1))

struct envelope {
	struct msghdr message;
	struct iovec part;
	_Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof(int))];
};

struct attempt {
	struct ticket ticket;
	uint32_t number;
	uint64_t received;
};

static struct {
	int fd;
	struct vgpu_key secret;
	struct session_page *page;
	struct vgpu_link *link; /* NULL if the client cannot resume */
	uint32_t last_attempt;
	bool by_rdma;

	int client; /* its latest socket */
	uint64_t client_left;
	bool client_fell_silent;

	int daemon;
	pid_t daemon_pid;
	uint64_t daemon_left;
} door = { .fd = -1, .client = -1 };

static socklen_t door_address(const uint8_t id[VGPU_UUID_SIZE], struct sockaddr_un *address)
{
	const size_t prefix = sizeof(DOOR_PREFIX) - 1;

	*address = (struct sockaddr_un){ AF_UNIX, DOOR_PREFIX };
	vgpu_hex_format(id, VGPU_UUID_SIZE, address->sun_path + prefix);
	return offsetof(struct sockaddr_un, sun_path) + prefix + 2 * (size_t)VGPU_UUID_SIZE;
}

static void address_envelope(struct envelope *envelope, struct knock *knock)
{
	*envelope = (struct envelope){ .part = { knock, KNOCK_SIZE },
				       .message = { .msg_iov = &envelope->part,
						    .msg_iovlen = 1,
						    .msg_control = envelope->rights,
						    .msg_controllen = CMSG_LEN(sizeof(int)) } };
}

int door_make_knocker(void)
{
	return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

enum vgpu_verdict_code door_knock(int knocker, int fd, const struct vgpu_greeting *greeting,
				  const struct vgpu_request *request)
{
	struct knock knock = { *greeting, *request };
	struct sockaddr_un address;
	struct envelope envelope;
	struct cmsghdr *rights;

	address_envelope(&envelope, &knock);
	envelope.message.msg_name = &address;
	envelope.message.msg_namelen = door_address(request->entries[0].uuid, &address);
	rights = (struct cmsghdr *)envelope.rights;
	*rights = (struct cmsghdr){ CMSG_LEN(sizeof(fd)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), &fd, sizeof(fd));

	if (sendmsg(knocker, &envelope.message, MSG_NOSIGNAL) >= 0)
		return VGPU_ACCEPTED;
	return errno == ECONNREFUSED ? VGPU_REFUSED_GONE : VGPU_REFUSED_BUSY;
}

int door_open(const struct ticket *ticket, struct vgpu_pass *pass, struct vgpu_error *error)
{
	struct sockaddr_un address;

	*pass = (struct vgpu_pass){ 0 };
	if (!ticket->grace_seconds || ticket->link == VGPU_LINK_SHM)
		return 0;

	door.fd = door_make_knocker();
	if (door.fd < 0 || getentropy(pass->id, sizeof(pass->id)) ||
	    getentropy(&door.secret, sizeof(door.secret)) ||
	    bind(door.fd, (struct sockaddr *)&address, door_address(pass->id, &address)) ||
	    (door.client = fcntl(ticket->fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return vgpu_fail(error, "cannot make a local socket: %m");
	memcpy(pass->secret, &door.secret, sizeof(pass->secret));
	pass->grace_seconds = htole32(ticket->grace_seconds);
	vgpu_grace_watch(door.client, ticket->grace_seconds);
	door.by_rdma = ticket->link == VGPU_LINK_RDMA;
	return 0;
}

/* It has a thread of its own, since the client may give up on it and knock again. */
static void *run_attempt(void *argument)
{
	struct attempt *attempt = argument;
	struct vgpu_pass pass = { .received = htole64(attempt->received),
				  .grace_seconds = htole32(attempt->ticket.grace_seconds) };
	struct vgpu_link *carrier;
	struct vgpu_error error;
	uint64_t received;

	carrier = welcome_client(&attempt->ticket, &pass, &received, &error);
	if (carrier) {
		door.page->link = attempt->ticket.link;
		door.page->usage.resumes++;
		vgpu_durable_attach(door.link, attempt->number, carrier, received);
	} else {
		vgpu_log("%s did not get back to its worker: %s", attempt->ticket.peer.name,
			 error.text);
	}
	free(attempt);
	return NULL;
}

static bool is_own_client(const struct knock *knock, struct ticket *ticket)
{
	const struct vgpu_request *request = &knock->request;
	enum vgpu_link_kind link = le16toh(request->link);
	enum vgpu_verdict_code code;

	if (vgpu_request_check(&door.secret, &knock->greeting, request, vgpu_request_size(1), &code,
			       ticket->psk) ||
	    code != VGPU_ACCEPTED || le16toh(request->purpose) != VGPU_PURPOSE_RESUME)
		return false;
	/* An old request, overheard or merely late, must not unseat a newer one. */
	return le32toh(request->attempt) > door.last_attempt &&
	       (link == ticket->link || link == VGPU_LINK_TLS);
}

/* Returns whether the attempt has taken over its socket. */
static bool let_in(struct attempt *attempt, const struct knock *knock)
{
	struct ticket *ticket = &attempt->ticket;
	bool own = is_own_client(knock, ticket);
	struct vgpu_verdict verdict = { .code = htole32(own ? VGPU_ACCEPTED : VGPU_REFUSED_KEY) };
	int watched;

	send(ticket->fd, &verdict, sizeof(verdict), MSG_DONTWAIT | MSG_NOSIGNAL);
	watched = own ? fcntl(ticket->fd, F_DUPFD_CLOEXEC, 0) : -1;
	if (watched < 0)
		return false;

	attempt->number = door.last_attempt = le32toh(knock->request.attempt);
	attempt->received = vgpu_durable_detach(door.link, attempt->number);
	shutdown(door.client, SHUT_RDWR);
	close(door.client);
	door.client = watched;
	door.client_left = 0;
	vgpu_grace_watch(watched, ticket->grace_seconds);

	ticket->purpose = VGPU_PURPOSE_RESUME;
	ticket->link = le16toh(knock->request.link);
	door.by_rdma = ticket->link == VGPU_LINK_RDMA;
	if (!vgpu_thread_start("vgpu-return", run_attempt, attempt))
		return true;
	shutdown(watched, SHUT_RDWR);
	return false;
}

static void answer_knock(void)
{
	const struct cmsghdr *rights;
	struct knock knock = { 0 };
	struct envelope envelope;
	struct attempt *attempt;
	ssize_t length;
	int fd;

	address_envelope(&envelope, &knock);
	length = recvmsg(door.fd, &envelope.message, MSG_CMSG_CLOEXEC);
	rights = length < 0 ? NULL : CMSG_FIRSTHDR(&envelope.message);
	if (!rights || rights->cmsg_type != SCM_RIGHTS || rights->cmsg_len != CMSG_LEN(sizeof(fd)))
		return;
	memcpy(&fd, CMSG_DATA(rights), sizeof(fd));

	attempt = malloc(sizeof(*attempt));
	if (attempt) {
		attempt->ticket = door.page->ticket;
		attempt->ticket.fd = fd;
		if (let_in(attempt, &knock))
			return;
	}
	free(attempt);
	close(fd);
}

/* The kernel closes a dead client's socket. One that is merely cut off says nothing. */
static void check_client(uint64_t now)
{
	const struct ticket *ticket = &door.page->ticket;
	bool silent =
		door.client_fell_silent || (!door.by_rdma && vgpu_durable_timed_out(door.link));
	uint64_t left = vgpu_grace_left_ns(ticket->grace_seconds, silent);

	if (now - door.client_left < (silent ? left : MIN(left, VGPU_RETURN_NS)))
		return;
	if (silent)
		tool_abort("%s was silent for the grace period, so its worker ends",
			   ticket->peer.name);
	_exit(EXIT_SUCCESS);
}

/* A successor writes its own number over the last daemon's. */
static void check_daemon(uint64_t now)
{
	const struct ticket *ticket = &door.page->ticket;
	pid_t pid = door.page->daemon;

	if (pid != door.daemon_pid && (door.daemon = tool_watch_process(pid)) >= 0) {
		door.daemon_pid = pid;
		door.daemon_left = 0;
	} else if (now - door.daemon_left >= ticket->grace_seconds * NSEC_PER_SEC) {
		tool_abort("no vgpud came back within the grace period, so the worker of %s ends",
			   ticket->peer.name);
	}
}

static void attend(void)
{
	struct pollfd watches[] = {
		{ .fd = door.fd, .events = POLLIN },
		{ .fd = door.client_left ? -1 : door.client, .events = POLLRDHUP },
		{ .fd = door.daemon_left ? -1 : door.daemon, .events = POLLIN },
	};
	uint64_t now;

	poll(watches, ARRAY_SIZE(watches), door.client_left || door.daemon_left ? TICK_MS : -1);
	now = vgpu_now_ns();
	if (watches[1].revents) {
		door.client_left = now;
		door.client_fell_silent =
			vgpu_grace_fell_silent(door.client, door.page->ticket.grace_seconds);
	}
	if (watches[2].revents) {
		door.daemon_left = now;
		close(door.daemon);
	}
	if (watches[0].revents)
		answer_knock();
	if (door.client_left)
		check_client(now);
	if (door.daemon_left)
		check_daemon(now);
}

static _Noreturn void *run_door(void *unused)
{
	for (;;)
		attend();
}

/* An idle client watches only its socket, and would not notice the end of RDMA. */
static void tell_client(struct vgpu_keeper *keeper)
{
	shutdown(door.client, SHUT_WR);
}

struct vgpu_link *door_attend(struct session_page *page, struct vgpu_link *carrier,
			      struct vgpu_error *error)
{
	static struct vgpu_keeper keeper = { .broken = tell_client };

	if (!page->ticket.grace_seconds)
		return carrier;

	door.page = page;
	door.daemon_pid = getppid();
	door.daemon = tool_watch_process(door.daemon_pid);
	if (door.daemon < 0 ||
	    (door.fd >= 0 && !(door.link = vgpu_durable_create(carrier, &keeper))) ||
	    (errno = vgpu_thread_start("vgpu-door", run_door, NULL))) {
		vgpu_fail(error, "cannot start a thread to wait for it: %m");
		return NULL;
	}
	/* Until now, the daemon's end would have been this process's too. */
	prctl(PR_SET_PDEATHSIG, 0);
	return door.link ?: carrier;
}
