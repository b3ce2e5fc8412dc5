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
#include "tools/common/tool.h"
#include "tools/vgpud/vigil.h"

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
} vigil = { .socket = -1 };

int vigil_take_socket(const struct ticket *ticket, int fd)
{
	int copy = vigil.socket < 0 ? fcntl(fd, F_DUPFD_CLOEXEC, 0)
				    : dup3(fd, vigil.socket, O_CLOEXEC);

	if (copy < 0)
		return -1;
	if (vigil.socket < 0)
		vigil.socket = copy;
	vgpu_grace_watch(copy, ticket->grace_seconds);
	vigil.by_rdma = ticket->link == VGPU_LINK_RDMA;
	vigil.direct = false;
	vigil.ended = 0;
	vigil.flowed = vgpu_now_ns();
	return 0;
}

void vigil_start(const struct ticket *ticket, struct vgpu_link *link)
{
	vigil.ticket = ticket;
	vigil.by_rdma = ticket->link == VGPU_LINK_RDMA;
	vigil.rhythm = vgpu_grace_rhythm(ticket->grace_seconds);
	vigil.link = link;
	vigil.flowed = vgpu_now_ns();
}

int vigil_watch(struct pollfd *watch)
{
	bool needs_signs = vigil.link && (vigil.ended || !vigil.direct);

	*watch = (struct pollfd){ .fd = vigil.link && !vigil.ended ? vigil.socket : -1,
				  .events = POLLRDHUP };
	return needs_signs ? (int)(vigil.rhythm.tick_ns / NSEC_PER_MSEC) : -1;
}

static uint64_t deadline(void)
{
	uint64_t period = vigil.rhythm.late_ns + vigil.rhythm.silence_ns;
	bool silent = vigil.fell_silent || (!vigil.by_rdma && vgpu_durable_timed_out(vigil.link));

	if (!vigil.direct)
		return MAX(vigil.beat, vigil.flowed) + period;
	if (!vigil.ended)
		return UINT64_MAX;
	return MAX(vigil.beat ? vigil.beat + period : 0,
		   vigil.ended + vgpu_grace_left_ns(vigil.ticket->grace_seconds, silent));
}

void vigil_check(const struct pollfd *watch)
{
	uint64_t now = vgpu_now_ns(), received;

	if (!vigil.link)
		return;
	if (watch->revents && !vigil.ticket->grace_seconds)
		_exit(EXIT_SUCCESS);
	if (watch->revents) {
		vigil.ended = now;
		vigil.fell_silent =
			vgpu_grace_fell_silent(vigil.socket, vigil.ticket->grace_seconds);
	}
	received = vgpu_durable_progress(vigil.link).received;
	if (received != vigil.received)
		vigil.flowed = now;
	vigil.received = received;

	if (now >= deadline())
		tool_abort("%s was silent for the grace period, so its worker ends",
			   vigil.ticket->peer.name);
}

void vigil_set_direct(bool direct)
{
	vigil.direct = direct;
}

struct vgpu_beat vigil_hear(void)
{
	vigil.beat = vgpu_now_ns();
	return vgpu_grace_beat(vigil.link, vigil.socket, vigil.ticket->grace_seconds);
}

/* It looks for itself, since the door's thread may not have run yet. */
bool vigil_is_in_doubt(void)
{
	uint64_t ended = vigil.ended;

	if (ended)
		return vgpu_now_ns() - ended < NEWS_NS;
	return poll(&(struct pollfd){ .fd = vigil.socket, .events = POLLRDHUP }, 1, 0) > 0;
}

void vigil_hang_up(int how)
{
	shutdown(vigil.socket, how);
}
