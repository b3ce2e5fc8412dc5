// SPDX-License-Identifier: MIT
/*
 * A socket that ends proves nothing, since a tunnel may have ended it. One that stays open proves
 * that the client lives only if no relay is between; then it does so even for a client whose whole
 * container is frozen, watcher and all.
 */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "link/durable.h"
#include "link/grace.h"
#include "liveness.h"
#include "tools/common/tool.h"

/* What a watcher takes, at most, to tell of a death over a network that works. */
#define NEWS_NS (3 * NSEC_PER_SEC)

static struct {
	const struct ticket *ticket;
	struct vgpu_rhythm rhythm;
	struct vgpu_link *link; /* NULL for shm, whose end is the client's */
	int socket;		/* its number never changes */
	bool by_rdma;
	atomic_bool direct;

	_Atomic uint64_t ended; /* when the socket did, or 0 */
	bool fell_silent;
	_Atomic uint64_t beat; /* the last heartbeat */
	uint64_t flowed;       /* when the link last brought bytes */
	uint64_t received;
} liveness = { .socket = -1 };

int liveness_take_socket(const struct ticket *ticket, int fd)
{
	int copy = liveness.socket < 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0)
				       : dup3(fd, liveness.socket, O_CLOEXEC);

	if (copy < 0)
		return -1;
	if (liveness.socket < 0)
		liveness.socket = copy;
	vgpu_grace_watch(copy, ticket->grace_seconds);
	liveness.by_rdma = ticket->link == VGPU_LINK_RDMA;
	liveness.direct = false;
	liveness.ended = 0;
	liveness.flowed = vgpu_now_ns();
	return 0;
}

void liveness_start(const struct ticket *ticket, struct vgpu_link *link)
{
	liveness.ticket = ticket;
	liveness.by_rdma = ticket->link == VGPU_LINK_RDMA;
	liveness.rhythm = vgpu_grace_rhythm(ticket->grace_seconds);
	liveness.link = link;
	liveness.flowed = vgpu_now_ns();
}

int liveness_watch(struct pollfd *watch)
{
	bool needs_signs = liveness.link && (liveness.ended || !liveness.direct);

	*watch = (struct pollfd){ .fd = liveness.link && !liveness.ended ? liveness.socket : -1,
				  .events = POLLRDHUP };
	return needs_signs ? (int)(liveness.rhythm.tick_ns / NSEC_PER_MSEC) : -1;
}

static uint64_t deadline(void)
{
	uint64_t period = liveness.rhythm.late_ns + liveness.rhythm.silence_ns;
	bool silent = liveness.fell_silent ||
		      (!liveness.by_rdma && vgpu_durable_timed_out(liveness.link));

	if (!liveness.direct)
		return MAX(liveness.beat, liveness.flowed) + period;
	if (!liveness.ended)
		return UINT64_MAX;
	return MAX(liveness.beat ? liveness.beat + period : 0,
		   liveness.ended + vgpu_grace_left_ns(liveness.ticket->grace_seconds, silent));
}

void liveness_check(const struct pollfd *watch)
{
	uint64_t now = vgpu_now_ns(), received;

	if (!liveness.link)
		return;
	if (watch->revents && !liveness.ticket->grace_seconds)
		_exit(EXIT_SUCCESS);
	if (watch->revents) {
		liveness.ended = now;
		liveness.fell_silent =
			vgpu_grace_fell_silent(liveness.socket, liveness.ticket->grace_seconds);
	}
	received = vgpu_durable_progress(liveness.link).received;
	if (received != liveness.received)
		liveness.flowed = now;
	liveness.received = received;

	if (now >= deadline())
		tool_abort("%s was silent for the grace period, so its worker ends",
			   liveness.ticket->peer.name);
}

void liveness_set_direct(bool direct)
{
	liveness.direct = direct;
}

struct vgpu_beat liveness_hear(void)
{
	liveness.beat = vgpu_now_ns();
	return vgpu_grace_beat(liveness.link, liveness.socket, liveness.ticket->grace_seconds);
}

/* It looks for itself, since the thread of resume.c may not have run yet. */
bool liveness_is_in_doubt(void)
{
	uint64_t ended = liveness.ended;

	if (ended)
		return vgpu_now_ns() - ended < NEWS_NS;
	return poll(&(struct pollfd){ .fd = liveness.socket, .events = POLLRDHUP }, 1, 0) > 0;
}

void liveness_hang_up(int how)
{
	shutdown(liveness.socket, how);
}
