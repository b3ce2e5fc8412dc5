// SPDX-License-Identifier: MIT
#include <netinet/tcp.h>

#include "base/descriptor.h"
#include "link/durable.h"
#include "link/grace.h"
#include "link/socket.h"

#define LONGEST_BEAT_NS (4 * NSEC_PER_SEC)

static unsigned int patience_seconds(unsigned int grace_seconds)
{
	return grace_seconds ? MAX(2, MIN(grace_seconds / 3, 10)) : VGPU_DEAD_PEER_SECONDS;
}

void vgpu_grace_watch(int fd, unsigned int grace_seconds)
{
	vgpu_socket_set_patience(fd, patience_seconds(grace_seconds));
}

static bool read_info(int fd, struct tcp_info *info)
{
	return !vgpu_descriptor_is_lost(fd) &&
	       !getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &(socklen_t){ sizeof(*info) });
}

/* Keepalives have a healthy peer speak at least twice in the time that it is given. */
bool vgpu_grace_fell_silent(int fd, unsigned int grace_seconds)
{
	struct tcp_info info;

	return read_info(fd, &info) && MIN(info.tcpi_last_ack_recv, info.tcpi_last_data_recv) >=
					       patience_seconds(grace_seconds) * 750;
}

uint64_t vgpu_grace_left_ns(unsigned int grace_seconds, bool fell_silent)
{
	unsigned int spent = fell_silent ? patience_seconds(grace_seconds) : 0;

	return (grace_seconds - MIN(spent, grace_seconds)) * NSEC_PER_SEC;
}

struct vgpu_rhythm vgpu_grace_rhythm(unsigned int grace_seconds)
{
	uint64_t silence = (grace_seconds ?: VGPU_DEAD_PEER_SECONDS) * NSEC_PER_SEC;
	uint64_t beat = MIN(silence / 4, LONGEST_BEAT_NS), tick = MIN(beat, NSEC_PER_SEC);

	return (struct vgpu_rhythm){
		.tick_ns = tick, .beat_ns = beat, .late_ns = beat + 2 * tick, .silence_ns = silence
	};
}

struct vgpu_beat vgpu_grace_beat(struct vgpu_link *link, int fd, unsigned int grace_seconds)
{
	struct vgpu_progress progress = vgpu_durable_progress(link);
	enum vgpu_beat_state state = progress.waits ? VGPU_BEAT_WAITS : VGPU_BEAT_IDLE;
	struct tcp_info info;

	if (progress.waits && read_info(fd, &info) &&
	    info.tcpi_last_data_recv >= patience_seconds(grace_seconds) * 1000)
		state = VGPU_BEAT_STARVES;
	return (struct vgpu_beat){ .sent = htole64(progress.sent),
				   .received = htole64(progress.received),
				   .state = htole32(state) };
}
