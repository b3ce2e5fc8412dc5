/* SPDX-License-Identifier: MIT */
/* Connections that have not yet shown the key. Nothing here blocks, and nothing grows. */
#ifndef VGPUD_ADMISSION_H
#define VGPUD_ADMISSION_H

#include <poll.h>
#include <sys/socket.h>

#include "clients.h"

#define ADMISSION_SLOTS 512

struct applicant {
	int fd;
	uint64_t deadline;
	bool is_queued; /* until a client of its key has ended */
	struct sockaddr_storage address;
	uint64_t source;	 /* an IPv4 address, or an IPv6 network */
	unsigned int neighbours; /* applicants from the same source */
	struct vgpu_greeting greeting;
	size_t received;
	struct vgpu_request request;
};

struct admission {
	const struct host *host;
	struct clients *clients;
	int handover_socket;
	uint64_t log_credit_at; /* for the limit on lines about strangers */
	unsigned int count;
	struct applicant applicants[ADMISSION_SLOTS];
};

/* Greets some of the connections that wait at @listener. Returns -1 if resources have run out. */
int admission_accept(struct admission *admission, int listener);

/* Fills in one watch for each applicant, and returns the time-out for poll(). */
int admission_watch(const struct admission *admission, struct pollfd *watches);

/* Reads from the applicants that poll() marked, and sends away those whose time is up. */
void admission_serve(struct admission *admission, const struct pollfd *watches);

#endif
