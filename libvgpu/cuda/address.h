/* SPDX-License-Identifier: MIT */
/* Keeps device addresses apart from this process's own, and from those of other hosts. */
#ifndef VGPU_CUDA_ADDRESS_H
#define VGPU_CUDA_ADDRESS_H

#include "host.h"

/* Reserves the slice for pinned memory, and sizes the others. */
bool address_init(unsigned int host_count);
struct slice address_pinned_slice(void);
/* Reserves another slice to offer to a host. */
bool address_next_slice(struct slice *slice);

/* Makes a range that @host's driver returned its own. Fails if something else is there. */
bool address_claim(struct host *host, uint64_t start, uint64_t size);
/* The host whose addresses include this one, or NULL. */
struct host *address_owner(uint64_t address);

#endif
