// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/util.h"

#define FIRST_NUMBER (STDERR_FILENO + 1)
#define VACANT 0
#define RESERVED 1

static struct kept {
	atomic_int fd;
	dev_t device;
	ino_t inode;
} kept[2048];

static atomic_uint used; /* no entry from here on has ever been */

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

static int move_up(int fd)
{
	int command = fcntl(fd, F_GETFD) & FD_CLOEXEC ? F_DUPFD_CLOEXEC : F_DUPFD;
	int moved = fcntl(fd, command, MAX(fd + 1, FIRST_NUMBER));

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

int vgpu_descriptor_keep(int fd)
{
	struct kept *entry;
	struct stat status;

	fd = vgpu_descriptor_lift(fd);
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

bool vgpu_descriptor_is_lost(int fd)
{
	const struct kept *entry = find(fd);
	struct stat status;

	return entry && (fstat(fd, &status) || status.st_dev != entry->device ||
			 status.st_ino != entry->inode);
}

void vgpu_descriptor_close(int fd)
{
	struct kept *entry = find(fd);
	bool lost = vgpu_descriptor_is_lost(fd);

	if (entry)
		entry->fd = VACANT;
	if (fd >= 0 && !lost)
		close(fd);
}
