/* SPDX-License-Identifier: MIT */
/*
 * Keeps device addresses apart from this process's own, and from those of other hosts. Slices are
 * only agreed on. Their addresses are reserved as they come into use, so the program may have
 * mappings of its own among them.
 */
#ifndef VGPU_CUDA_OBJECTS_ADDRESS_H
#define VGPU_CUDA_OBJECTS_ADDRESS_H

#include "host.h"

/* Places the slice for pinned memory, and sizes the others. */
bool address_init(unsigned int host_count);
/* Another slice to offer to a host. */
bool address_next_slice(struct slice *slice);
/* Its share of the low addresses that were free at the start. */
struct slice address_low_slice(const struct host *host);

/* Pinned memory lies in its lower half. The upper is only ever mapped in workers. */
struct slice address_pinned_slice(void);
/* Maps new pages there, which are zero and writable. Returns 0 if there is no room. */
uint64_t address_take_pinned(uint64_t size);
void address_give_back_pinned(uint64_t start, uint64_t size);
/* Passes over so many addresses, which then stay free until all others have had their turn. */
void address_skip_pinned(uint64_t size);
/* Whether an address in no allocation is of that slice, and not of a mapping of the program's. */
bool address_is_spare_pinned(uint64_t address);

/*
 * Makes a range that @host's driver returned its own, and reserves its pages. Fails if something
 * else is there; or, having said so and with errno set to ENOMEM, at the limit on addresses.
 */
bool address_claim(struct host *host, uint64_t start, uint64_t size);
/* Gives up much of a large range. Call it before the driver is told, which may hand it out again.
 */
void address_release(struct host *host, uint64_t start, uint64_t size);
/* The host whose addresses include this one, or NULL. */
struct host *address_owner(uint64_t address);

#endif
