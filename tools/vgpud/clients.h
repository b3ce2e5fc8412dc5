/* SPDX-License-Identifier: MIT */
/* The daemon's children: a worker for each client, and a short-lived process for each query. */
#ifndef VGPUD_CLIENTS_H
#define VGPUD_CLIENTS_H

#include <sys/types.h>

#include "tools/vgpud/session.h"

/* Beyond MAX_CLIENTS, so that a full host can still be asked why. */
#define QUERY_RESERVE 16

struct client {
	pid_t child;
	struct session_page *page; /* NULL for a query */
	struct vgpu_endpoint peer;
	uint32_t pid;
	enum vgpu_link_kind link;
	uint64_t gpus;
	uint64_t started;
};

struct clients {
	const struct host *host;
	uint64_t served;	 /* workers ever started */
	struct vgpu_usage ended; /* the sum over those that have ended */
	unsigned int count;
	struct client list[MAX_CLIENTS + QUERY_RESERVE];
};

/* Hands the ticket's socket to a new child; the caller still closes its own copy. 0 or -1. */
int clients_start(struct clients *clients, const struct ticket *ticket);

/* Collects the children that have ended. */
void clients_reap(struct clients *clients);

/* Ends all children, and waits for them. */
void clients_stop(struct clients *clients);

void usage_add(struct vgpu_usage *sum, const struct vgpu_usage *usage);

#endif
