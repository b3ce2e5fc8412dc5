/* SPDX-License-Identifier: MIT */
/* Connections that have not yet shown the key. Nothing here blocks, and nothing grows. */
#ifndef VGPUD_LOBBY_H
#define VGPUD_LOBBY_H

#include <poll.h>
#include <sys/socket.h>

#include "tools/vgpud/clients.h"

#define LOBBY_SEATS 512

struct visitor {
	int fd;
	uint64_t deadline;
	bool is_queued; /* until a client of its key has ended */
	struct sockaddr_storage address;
	uint64_t source;	 /* an IPv4 address, or an IPv6 network */
	unsigned int neighbours; /* visitors from the same source */
	struct vgpu_greeting greeting;
	size_t received;
	struct vgpu_request request;
};

struct lobby {
	const struct host *host;
	struct clients *clients;
	int knocker;
	uint64_t log_credit_at; /* for the limit on lines about strangers */
	unsigned int count;
	struct visitor visitors[LOBBY_SEATS];
};

/* Greets some of the connections that wait at @listener. Returns -1 if resources have run out. */
int lobby_accept(struct lobby *lobby, int listener);

/* Fills in one watch for each visitor, and returns the time-out for poll(). */
int lobby_watch(const struct lobby *lobby, struct pollfd *watches);

/* Reads from the visitors that poll() marked, and sends away those whose time is up. */
void lobby_serve(struct lobby *lobby, const struct pollfd *watches);

#endif
