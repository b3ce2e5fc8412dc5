/* SPDX-License-Identifier: MIT */
/* How the daemon starts a process that loads a driver, for a client or for the self-test. */
#ifndef VGPUD_SPAWN_H
#define VGPUD_SPAWN_H

#include <stddef.h>
#include <stdint.h>

/* A file in memory, whose size no worker can change under the feet of others; or -1. */
int spawn_create_memory(const char *name, size_t size);

/* In a child: runs "vgpud OPTION PAGE_FD DRIVER". Returns only if that fails. */
void spawn_execute(const char *option, int page_fd, const char *driver);
/* In that program: maps the page, or ends. Its descriptor stays open. */
void *spawn_map_page(const char *page_fd, size_t size);

enum {
	SPAWN_LATE = -1,
	SPAWN_ENDED = -2,
};

/* Returns the next byte from a pipe that a child holds, or one of the above. */
int spawn_await_byte(int pipe, uint64_t limit_ns);

#endif
