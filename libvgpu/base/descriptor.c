// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/util.h"

#define FIRST_NUMBER (STDERR_FILENO + 1)
/* A larger table of descriptors would slow every fork(). */
#define USUAL_LIMIT 1024
#define QUICKEST_OPEN_NS 100ULL
#define VACANT 0
#define RESERVED 1

static struct kept {
	atomic_int fd;
	dev_t device;
	ino_t inode;
	_Atomic uint64_t trusted_until;
} kept[2048];

static atomic_uint used; /* no entry from here on has ever been */
static atomic_int high;	 /* 0 for anywhere */

static struct kept *find(int fd)
{
	for (unsigned int i = 0, count = fd < FIRST_NUMBER ? 0 : used; i < count; i++)
		if (kept[i].fd == fd)
			return &kept[i];
	return NULL;
}

static struct kept *reserve(void)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(kept); i++) {
		if (!atomic_compare_exchange_strong(&kept[i].fd, &(int){ VACANT }, RESERVED))
			continue;
		atomic_compare_exchange_strong(&used, &(unsigned int){ i }, i + 1);
		return &kept[i];
	}
	return NULL;
}

static int copy_to(int fd, int least)
{
	return fcntl(fd, fcntl(fd, F_GETFD) & FD_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD, least);
}

static int move_up(int fd)
{
	int moved = copy_to(fd, MAX(fd + 1, FIRST_NUMBER));

	close(fd);
	return moved;
}

int vgpu_descriptor_lift(int fd)
{
	/* The number of a lost one stays taken, or its keeper would mistake the new file for it. */
	while (fd >= 0 && (fd < FIRST_NUMBER || find(fd)))
		fd = move_up(fd);
	return fd;
}

void vgpu_descriptors_aim_high(void)
{
	int any = open("/", O_PATH | O_CLOEXEC);
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	high = (int)MIN(limit.rlim_cur, USUAL_LIMIT) / 4 * 3;
	if (any >= 0) {
		vgpu_descriptor_close(vgpu_descriptor_lift(copy_to(any, high)));
		close(any);
	}
}

/* Where there is no room that high, it stays. */
static int move_high(int fd)
{
	int moved = fd >= 0 && fd < high ? copy_to(fd, high) : -1;

	if (moved < 0)
		return fd;
	close(fd);
	return moved;
}

int vgpu_descriptor_keep(int fd)
{
	struct kept *entry;
	struct stat status;

	fd = vgpu_descriptor_lift(move_high(fd));
	if (fd < 0 || fstat(fd, &status))
		return -1;
	entry = reserve();
	if (!entry) {
		close(fd);
		errno = EMFILE;
		return -1;
	}
	entry->device = status.st_dev;
	entry->inode = status.st_ino;
	entry->fd = fd;
	return fd;
}

static bool is_replaced(const struct kept *entry)
{
	struct stat status;

	return fstat(entry->fd, &status) || status.st_dev != entry->device ||
	       status.st_ino != entry->inode;
}

bool vgpu_descriptor_is_lost(int fd)
{
	struct kept *entry = find(fd);
	uint64_t now;

	if (!entry || (now = vgpu_now_ns()) < entry->trusted_until)
		return false;
	if (is_replaced(entry))
		return true;
	entry->trusted_until = now + fd * QUICKEST_OPEN_NS;
	return false;
}

void vgpu_descriptor_close(int fd)
{
	struct kept *entry = find(fd);
	bool lost = entry && is_replaced(entry);

	if (entry)
		entry->fd = VACANT;
	if (fd >= 0 && !lost)
		close(fd);
}
