// SPDX-License-Identifier: MIT
/* Whether a device may be writing this process's memory: it has pinned pages, or direct I/O. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "share.h"

#define PINNED "\nVmPin:"

static bool has_pinned_pages(void)
{
	int file = open("/proc/self/status", O_RDONLY | O_CLOEXEC);
	char text[2 * KIB] = "", *found;

	(void)!read(file, text, sizeof(text) - 1);
	close(file);
	found = strstr(text, PINNED);
	return !found || strtoul(found + strlen(PINNED), NULL, 10);
}

static bool has_direct_file(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	const struct dirent *entry;

	if (!descriptors)
		return true;
	while ((entry = readdir(descriptors))) {
		int flags = *entry->d_name == '.' ? -1 : fcntl(atoi(entry->d_name), F_GETFL);

		if (flags >= 0 && flags & O_DIRECT && (flags & O_ACCMODE) != O_WRONLY)
			break;
	}
	closedir(descriptors);
	return entry;
}

bool dma_may_be_writing(void)
{
	return has_pinned_pages() || has_direct_file();
}
