/* SPDX-License-Identifier: MIT */
/* A worker process, from its start until it has a link to its client. */
#ifndef VGPUD_SESSION_H
#define VGPUD_SESSION_H

#include <sys/socket.h>

#include "tools/vgpud/host.h"

/* The daemon runs itself as "vgpud --worker PAGE_FD DRIVER". This is no interface for others. */
#define SESSION_OPTION "--worker"

/* Shared by the daemon and one worker. Once that has started, the daemon reads only @usage. */
struct session_page {
	struct vgpu_usage usage;
	struct ticket ticket;
};

_Noreturn void session_main(const char *page_fd, const char *driver);

/* The address at which the client on @fd reached this host. Returns 0 or -1. */
int session_local_address(int fd, struct sockaddr_storage *local, struct vgpu_error *error);

#endif
