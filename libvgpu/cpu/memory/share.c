// SPDX-License-Identifier: MIT
/* The end of memory or an event that processes share. ipc.c has the beginning. */
#include <unistd.h>

#include "ipc.h"

struct cpu_list cpu_imports;

void cpu_share_destroy(struct cpu_share *share)
{
	if (!share)
		return;
	if (share->fd >= 0)
		close(share->fd);
	cpu_list_remove(&cpu_imports, share);
	free(share);
}
