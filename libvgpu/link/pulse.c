// SPDX-License-Identifier: MIT
#include <errno.h>

#include "link/grace.h"
#include "link/pulse.h"

void vgpu_line_close(struct vgpu_line *line)
{
	line->plan.socket = -1;
	if (line->tls)
		line->tls->ops->destroy(line->tls);
	line->tls = NULL;
}

bool vgpu_line_beat(struct vgpu_line *line, struct vgpu_beat *answer)
{
	struct vgpu_link *tls = line->tls ?: vgpu_dial_line(&line->plan);

	line->tls = tls;
	if (!tls)
		return false;
	vgpu_tls_extend(tls, vgpu_now_ns() + line->plan.timeout_ns);
	if (!tls->ops->send(tls, &(struct iovec){ "", 1 }, 1) &&
	    !tls->ops->receive(tls, answer, sizeof(*answer)))
		return true;
	vgpu_line_close(line);
	return false;
}

/* Whether bytes that had been sent by the heartbeat before have still not come. */
static bool has_stalled(const struct vgpu_beat *sender_before, const struct vgpu_beat *before,
			const struct vgpu_beat *now)
{
	return le32toh(now->state) == VGPU_BEAT_STARVES && now->received == before->received &&
	       le64toh(now->received) < le64toh(sender_before->sent);
}

static int take_answer(struct vgpu_pulse *pulse, const struct vgpu_beat *worker)
{
	bool stalled = has_stalled(&pulse->own, &pulse->worker, worker) ||
		       has_stalled(&pulse->worker, &pulse->own, &pulse->seen);

	pulse->own = pulse->seen;
	pulse->worker = *worker;
	pulse->heard = vgpu_now_ns();
	pulse->deadline = 0;
	return stalled ? -EAGAIN : 0;
}

int vgpu_pulse_check(struct vgpu_pulse *pulse, struct vgpu_link *link, int socket)
{
	const struct vgpu_rhythm rhythm = vgpu_grace_rhythm(pulse->grace_seconds);
	struct vgpu_beat own = vgpu_grace_beat(link, socket, pulse->grace_seconds), worker;
	bool received = own.received != pulse->seen.received, sent = own.sent != pulse->seen.sent;
	bool waits = !received && le32toh(own.state) != VGPU_BEAT_IDLE;
	uint64_t now = vgpu_now_ns();

	pulse->seen = own;
	if (!waits)
		pulse->deadline = 0;
	/* Calls and replies are heartbeats too. A line that is open is kept, to need no daemon. */
	if (sent && received && !pulse->line.tls)
		pulse->heard = now;
	if (now - pulse->heard < rhythm.beat_ns)
		return 0;
	if (vgpu_line_beat(&pulse->line, &worker))
		return take_answer(pulse, &worker);
	if (!waits)
		return 0;

	/* By the time before the heartbeat, since this process may have been stopped in it. */
	pulse->deadline = pulse->deadline ?: now + rhythm.silence_ns;
	return now < pulse->deadline ? 0 : -ETIME;
}

void vgpu_pulse_restart(struct vgpu_pulse *pulse)
{
	vgpu_line_close(&pulse->line);
	pulse->heard = vgpu_now_ns();
	pulse->deadline = 0;
	pulse->own = pulse->worker = (struct vgpu_beat){ 0 };
}
