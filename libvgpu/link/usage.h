/* SPDX-License-Identifier: MIT */
#ifndef VGPU_LINK_USAGE_H
#define VGPU_LINK_USAGE_H

#include <stdint.h>

/* What one client has used. Its worker counts, in a page that it shares with the daemon. */
struct vgpu_usage {
	_Atomic uint64_t calls;
	_Atomic uint64_t batches;	/* frames that carried calls */
	_Atomic uint64_t round_trips;	/* times the client waited for a reply or for credit */
	_Atomic uint64_t stream_bytes;	/* both ways; on RDMA, all that the client's CPU copied */
	_Atomic uint64_t window_bytes;	/* both ways, moved by the adapter alone */
	_Atomic uint64_t device_memory; /* bytes allocated now */
};

#endif
