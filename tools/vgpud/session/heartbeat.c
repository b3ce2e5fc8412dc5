// SPDX-License-Identifier: MIT
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/thread.h"
#include "heartbeat.h"
#include "link/grace.h"

/* A client has two at most, but those that it gave up stay open here for a while. */
#define MAX_LINES 32
#define MISSED_BEATS 3

struct line {
	struct ticket ticket;
	struct vgpu_beat (*hear)(void);
};

static atomic_uint open_lines;

static uint64_t next_deadline(const struct line *line)
{
	return vgpu_now_ns() + MISSED_BEATS * vgpu_grace_rhythm(line->ticket.grace_seconds).late_ns;
}

static bool answer_beat(const struct line *line, struct vgpu_link *tls)
{
	struct vgpu_beat answer;

	vgpu_tls_extend(tls, next_deadline(line));
	if (tls->ops->receive(tls, &(char){ 0 }, 1))
		return false;
	answer = line->hear();
	return !tls->ops->send(tls, &(struct iovec){ &answer, sizeof(answer) }, 1);
}

static void *run_heartbeat(void *argument)
{
	struct line *line = argument;
	struct vgpu_link *tls;

	if (vgpu_tls_create(line->ticket.fd, true, line->ticket.psk, next_deadline(line), &tls)) {
		close(line->ticket.fd);
	} else {
		while (answer_beat(line, tls))
			;
		tls->ops->destroy(tls);
	}
	explicit_bzero(line->ticket.psk, sizeof(line->ticket.psk));
	free(line);
	open_lines--;
	return NULL;
}

bool heartbeat_open(const struct ticket *ticket, struct vgpu_beat (*hear)(void))
{
	struct line *line = ++open_lines <= MAX_LINES ? malloc(sizeof(*line)) : NULL;

	if (line) {
		*line = (struct line){ *ticket, hear };
		if (!vgpu_thread_start("vgpu-heartbeat", run_heartbeat, line))
			return true;
	}
	free(line);
	open_lines--;
	return false;
}
