/* SPDX-License-Identifier: MIT */
/*
 * Memory that kernels share with the program. Changes go out before work that can see them, and
 * come back with the synchronisation that makes them visible.
 */
#ifndef VGPU_CUDA_SHARE_H
#define VGPU_CUDA_SHARE_H

#include "api/twin.h"
#include "api/driver.h"

struct allocation;
struct host;
struct route;

/* By when it is compared. */
enum share_kind {
	SHARE_MAPPED = 1,  /* before any work, and before any synchronisation */
	SHARE_MANAGED = 2, /* at the first launch after a synchronisation */
	SHARE_ATTACHED =
		4, /* managed memory that the program may use beside kernels: each launch */
	SHARE_BORROWED = 8, /* pageable memory that a graph copies: each launch of a graph */
	SHARE_ANY = 15,
};

/* The end of the pinned slice is for mirrors: see share_borrow(). */
#define MIRROR_COUNT 16
#define MIRROR_SIZE (address_pinned_slice().size / 2 / MIRROR_COUNT)

/* Those of one host. */
struct shares {
	struct twins twins;
	/* So that no call walks the list for a kind that is not there. They change under @sending.
	 */
	unsigned int counts[SHARE_ANY];
	_Atomic unsigned int kinds;

	pthread_mutex_t creating;
	_Atomic uint64_t starting; /* the allocation that is being shared, or 0 */
	/* After each, the program may write managed memory. */
	_Atomic unsigned int synchronisations;
	uint64_t mirrored[MIRROR_COUNT]; /* where the addresses start that each stands for */
	unsigned int mirror_count;
};

/* Which shares to end: those that have every field that is not 0. */
struct share_filter {
	enum share_kind kinds;
	uint64_t start;
	const struct context *context;
	uint64_t owner;
};

void shares_init(struct shares *shares);

/* Shares a pinned or registered allocation if need be, and gives the twin of @address in it. */
CUresult share_map(const struct route *route, const struct allocation *in, uint64_t address,
		   uint64_t *twin);
/* If this is false once a copy is queued, share_map() will wait for that copy. */
bool share_has_begun(struct host *host, const struct allocation *in);
/* Shares the pinned allocations whose addresses show among these bytes. */
CUresult share_mentioned(const struct route *route, const void *bytes, size_t size);
/* Makes managed memory that the host has allocated appear here too. */
CUresult share_managed(const struct route *route, const struct allocation *managed, bool attached);
void share_attach(struct host *host, uint64_t address, bool attached);
/* For pageable memory that a graph copies. */
CUresult share_borrow(struct host *host, uint64_t address, uint64_t size, uint64_t *twin);

/* These return 0 if there is none. The first two know only mapped memory. */
uint64_t share_twin_of(struct host *host, uint64_t address);
/* The twin, or else joint memory itself. */
uint64_t share_place_of(struct host *host, const struct allocation *in, uint64_t address);
uint64_t share_original_of(struct host *host, enum share_kind kinds, uint64_t twin);

void shares_send(struct host *host, enum share_kind kinds);
/* Around the launch of a kernel or a graph. The second returns @result. */
void shares_begin_launch(const struct route *route, bool of_graph);
CUresult shares_end_launch(const struct route *route, CUresult result);
void share_send_at(struct host *host, uint64_t address);

/* In @context, or else in all of the host's. */
void shares_await_kernels(struct host *host, const struct context *context);

enum share_ending {
	SHARE_SETTLE,  /* wait for kernels, and take what they wrote */
	SHARE_ABANDON, /* wait for nothing */
	SHARE_FORGET,  /* the worker ends it along with its context */
};

/* On every host. */
void shares_end(struct share_filter filter, enum share_ending ending);

#endif
