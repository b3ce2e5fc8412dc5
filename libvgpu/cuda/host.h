/* SPDX-License-Identifier: MIT */
/* The hosts and GPUs of this process. cuInit makes them, and they last. */
#ifndef VGPU_CUDA_HOST_H
#define VGPU_CUDA_HOST_H

#include "api/operation.h"
#include "connection.h"
#include "link/pool.h"
#include "memo.h"
#include "shared/shared.h"

/* Each is held while its host answers, so one for all hosts would let a slow one stall the rest. */
struct host_locks {
	pthread_mutex_t primaries; /* recursive: closing one runs destructors, which call back */
	pthread_mutex_t variables;
	pthread_mutex_t settings; /* of functions */
	pthread_mutex_t pairs;	  /* for its share of bridge_queue()'s calls */
};

struct host {
	unsigned int index;
	uint64_t features; /* those that both ends have */
	struct slices slices;
	struct connection connection;
	struct host_locks locks;
	struct memo memo;
	struct shared shared;
	_Atomic unsigned int captures; /* going on in its streams */
};

struct device {
	CUdevice ordinal;
	struct host *host;
	CUdevice remote; /* what the worker calls it */
	struct device_facts facts;
	struct context *primary;
};

extern struct machine {
	unsigned int host_count;
	struct host *hosts;
	unsigned int device_count;
	struct device *devices;
	struct device *first_present; /* for calls that name none; others' hosts may have failed */
	uint64_t timeout_ns;	      /* VGPU_CONNECT_TIMEOUT */
	bool launches_block;	      /* CUDA_LAUNCH_BLOCKING */
	bool loads_eagerly;	      /* CUDA_MODULE_LOADING */
	bool shares_pinned;	      /* VGPU_SHARE_PINNED */
} machine;

/* Whether this thread may call the driver now. Nothing above may be used unless it may. */
CUresult library_ready(void);

CUresult device_find(CUdevice ordinal, struct device **device);
/* CU_DEVICE_INVALID for one that the program cannot see. */
CUdevice device_from_remote(const struct host *host, CUdevice remote);
/* Corrects the facts to what holds across a network. */
void device_adapt_facts(struct device *device);

/* Applies CUDA_VISIBLE_DEVICES, in which a number chooses by .ordinal. Returns the new count. */
unsigned int devices_filter(struct device *devices, unsigned int count, const char *list);
/* A bit for each host of @gpus that keeps a GPU under CUDA_VISIBLE_DEVICES. */
uint64_t devices_visible_hosts(const struct vgpu_pool *gpus);

#endif
