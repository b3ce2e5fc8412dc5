// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/util.h"
#include "link/text.h"
#include "spawn.h"
#include "tools/common/tool.h"

#define USUAL_STACK (8 * MIB)

int spawn_create_memory(const char *name, size_t size)
{
	int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 && (ftruncate(fd, (off_t)size) ||
			fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))) {
		close(fd);
		return -1;
	}
	return fd;
}

/*
 * With no limit on the stack, as under Slurm, Linux puts mappings below the slices, and gVisor maps
 * upwards.
 */
static int limit_stack(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_STACK, &limit) || limit.rlim_cur <= GIB)
		return 0;
	limit.rlim_cur = USUAL_STACK;
	return setrlimit(RLIMIT_STACK, &limit);
}

/* A new image, so that its memory holds neither the key nor other clients' pages. */
void spawn_execute(const char *option, int page_fd, const char *driver)
{
	char number[16];

	snprintf(number, sizeof(number), "%d", page_fd);
	if (!fcntl(page_fd, F_SETFD, 0) && !limit_stack())
		execl("/proc/self/exe", "vgpud", option, number, driver, NULL);
}

void *spawn_map_page(const char *page_fd, size_t size)
{
	void *page = MAP_FAILED;
	uint32_t fd;

	if (!vgpu_number_parse(page_fd, INT_MAX, &fd) && fcntl(fd, F_GET_SEALS) > 0)
		page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (page == MAP_FAILED)
		tool_die(EXIT_USAGE, "only vgpud itself starts workers; see \"vgpud --help\"");
	fcntl(fd, F_SETFD, FD_CLOEXEC);
	return page;
}

int spawn_await_byte(int pipe, uint64_t limit_ns)
{
	struct pollfd watch = { .fd = pipe, .events = POLLIN };
	uint8_t byte;

	if (!TEMP_FAILURE_RETRY(poll(&watch, 1, (int)(limit_ns / NSEC_PER_MSEC))))
		return SPAWN_LATE;
	return read(pipe, &byte, 1) == 1 ? byte : SPAWN_ENDED;
}
