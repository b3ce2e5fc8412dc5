// SPDX-License-Identifier: MIT
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/twin.h"
#include "call.h"
#include "driver.h"
#include "fence.h"
#include "managed.h"
#include "session.h"
#include "share.h"

struct share {
	struct twin twin;
	enum twin_place place;
	void *allocation; /* for TWIN_EXISTING, its managed_owner() */
	const struct context *context;
};

static void send_frame(struct twins *unused, struct frame frame, const void *payload)
{
	session_send(frame, payload);
}

static struct twins twins = {
	.sending = PTHREAD_MUTEX_INITIALIZER,
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.send = send_frame,
};

/* These are never compared. They are guarded as the twins are. */
static __typeof__(twins.list) joints;

bool shares_exist(void)
{
	return twins.count;
}

/* The bytes from @start to the end of the twin of pageable memory that it is in, or 0. */
static uint64_t held_from(uint64_t start)
{
	const struct twin *twin;

	LIST_FOREACH(twin, &twins.list, others) {
		uint64_t offset = start - (uintptr_t)twin->memory;

		if (((const struct share *)twin)->place == TWIN_PAGEABLE && offset < twin->size)
			return twin->size - offset;
	}
	return 0;
}

bool shares_hold(uint64_t start, uint64_t size)
{
	uint64_t held = 0, more;

	pthread_mutex_lock(&twins.lock);
	while (held < size && (more = held_from(start + held)))
		held += more;
	pthread_mutex_unlock(&twins.lock);
	return held >= size;
}

void shares_collect(void)
{
	struct twin *twin;

	if (!twins.count)
		return;
	pthread_mutex_lock(&twins.sending);
	LIST_FOREACH(twin, &twins.list, others)
		twins_send_changes(&twins, twin);
	pthread_mutex_unlock(&twins.sending);
}

void shares_receive(const struct frame *frame)
{
	if (frame->length > sizeof(twins.incoming) || frame->length % sizeof(struct line))
		session_abort("its changes have an impossible length");
	session_receive(twins.incoming, frame->length);
	if (!twins_apply(&twins, frame->id, frame->length / sizeof(struct line)))
		session_abort("its changes are out of bounds");
}

static void free_twin(const struct share *share)
{
	if (share->place == TWIN_ANYWHERE) {
		driver.cuMemFreeHost(share->allocation);
	} else if (share->place == TWIN_AT_ADDRESS || share->place == TWIN_JOINT) {
		driver.cuMemHostUnregister(share->twin.memory);
		fence_close(share->twin.memory, share->twin.size);
	} else if (share->place == TWIN_PAGEABLE) {
		twin_clear(&share->twin);
	}
}

/* Only pageable twins may share a page, since any other takes its pages with it when it ends. */
static bool clashes_with_any(const struct share *share, const struct twin *other)
{
	uint64_t page = getpagesize(), address = (uintptr_t)share->twin.memory;
	uint64_t start = ALIGN_DOWN(address, page),
		 end = ALIGN_UP(address + share->twin.size, page);

	for (; other; other = LIST_NEXT(other, others))
		if ((uintptr_t)other->memory < end &&
		    start < (uintptr_t)other->memory + other->size &&
		    (share->place != TWIN_PAGEABLE ||
		     ((const struct share *)other)->place != TWIN_PAGEABLE))
			return true;
	return false;
}

static bool fits_in_pinned_slice(const struct share *share)
{
	uint64_t offset = (uintptr_t)share->twin.memory - session.pinned.start;
	bool clashes;

	if (offset >= session.pinned.size || share->twin.size > session.pinned.size - offset)
		return false;
	pthread_mutex_lock(&twins.sending);
	clashes = clashes_with_any(share, LIST_FIRST(&twins.list)) ||
		  clashes_with_any(share, LIST_FIRST(&joints));
	pthread_mutex_unlock(&twins.sending);
	return !clashes;
}

static CUresult make_pageable(const struct share *share)
{
	const struct twin *twin = &share->twin;

	if (!fits_in_pinned_slice(share))
		return CUDA_ERROR_INVALID_VALUE;
	if (!fence_open(twin->memory, twin->size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	twin_clear(twin);
	return CUDA_SUCCESS;
}

static bool map_new_pages(const struct share *share)
{
	struct vgpu_link *link = session.link;

	if (share->place != TWIN_JOINT)
		return fence_open(share->twin.memory, share->twin.size);
	return link->ops->joint_map &&
	       !link->ops->joint_map(link, share->twin.memory, share->twin.size);
}

static CUresult make_at_address(struct share *share, uint64_t address)
{
	struct twin *twin = &share->twin;
	CUdeviceptr on_device = 0;
	CUresult result;

	if (!fits_in_pinned_slice(share))
		return CUDA_ERROR_INVALID_VALUE;
	if (!map_new_pages(share))
		return CUDA_ERROR_OUT_OF_MEMORY;

	result = driver.cuMemHostRegister_v2(twin->memory, ALIGN_UP(twin->size, getpagesize()),
					     CU_MEMHOSTREGISTER_PORTABLE |
						     CU_MEMHOSTREGISTER_DEVICEMAP)
			 ?: driver.cuMemHostGetDevicePointer_v2(&on_device, twin->memory, 0);
	if (on_device == address)
		return CUDA_SUCCESS;
	free_twin(share);
	return result ?: CUDA_ERROR_NOT_SUPPORTED;
}

/* At the same offset in its page, so that it is aligned as the original is. */
static CUresult make_anywhere(struct share *share, uint64_t address)
{
	size_t offset = address % getpagesize();
	CUresult result =
		driver.cuMemHostAlloc(&share->allocation, offset + share->twin.size,
				      CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);

	if (!result)
		share->twin.memory =
			memset((char *)share->allocation + offset, 0, share->twin.size);
	return result;
}

static CUresult make_twin(struct share *share, uint64_t address)
{
	if (!share->twin.size || share->twin.size > COPY_MAX_SIZE)
		return CUDA_ERROR_INVALID_VALUE;

	switch (share->place) {
	case TWIN_AT_ADDRESS:
	case TWIN_JOINT:
		return make_at_address(share, address);
	case TWIN_ANYWHERE:
		return make_anywhere(share, address);
	case TWIN_PAGEABLE:
		return make_pageable(share);
	case TWIN_EXISTING:
		/* A library's variable has no context, and lasts as long as the driver sees fit. */
		share->twin.may_be_unmapped = !share->context;
		share->allocation = managed_owner(address, share->twin.size);
		return share->allocation ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
	}
	return CUDA_ERROR_INVALID_VALUE;
}

CUresult serve_share(struct call *call)
{
	const struct share_request *request = call->request;
	struct share *share = session_allocate(sizeof(*share));
	CUresult result;

	*share = (struct share){
		.twin = { .id = request->id,
			  .memory = (char *)request->address,
			  .size = request->size },
		.place = request->place,
		.context = call->context,
	};
	result = make_twin(share, request->address);
	if (result) {
		free(share);
		return result;
	}

	*(uint64_t *)call_reply(call, sizeof(uint64_t)) = (uintptr_t)share->twin.memory;
	pthread_mutex_lock(&twins.sending);
	if (share->place == TWIN_JOINT)
		LIST_INSERT_HEAD(&joints, &share->twin, others);
	else if (!twins_add(&twins, &share->twin))
		session_abort("out of memory");
	if (share->place == TWIN_EXISTING)
		twins_send_changes(&twins, &share->twin);
	pthread_mutex_unlock(&twins.sending);
	return CUDA_SUCCESS;
}

/* The share with this id or, without one, any of this context. */
static struct twin *find(struct twin *twin, uint64_t id, const struct context *context)
{
	while (twin && (id ? twin->id != id : ((struct share *)twin)->context != context))
		twin = LIST_NEXT(twin, others);
	return twin;
}

static bool end_one(uint64_t id, const struct context *context, bool collect)
{
	struct twin *twin;

	pthread_mutex_lock(&twins.sending);
	twin = find(LIST_FIRST(&twins.list), id, context);
	if (twin && collect)
		twins_send_changes(&twins, twin);
	if (twin)
		twins_remove(&twins, twin);
	else if ((twin = find(LIST_FIRST(&joints), id, context)))
		LIST_REMOVE(twin, others);
	pthread_mutex_unlock(&twins.sending);

	if (!twin)
		return false;
	free_twin((struct share *)twin);
	free(twin);
	return true;
}

/* A caller that waits keeps its memory, and is due what kernels wrote there. */
CUresult serve_unshare(struct call *call)
{
	const uint64_t *id = call->request;

	return *id && end_one(*id, NULL, call->waited) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

void shares_disown(const void *owner)
{
	pthread_mutex_lock(&twins.sending);
	for (struct twin *twin = LIST_FIRST(&twins.list), *next; twin; twin = next) {
		const struct share *share = (struct share *)twin;

		next = LIST_NEXT(twin, others);
		if (share->place == TWIN_EXISTING && share->allocation == owner) {
			twins_remove(&twins, twin);
			free(twin);
		}
	}
	pthread_mutex_unlock(&twins.sending);
}

void shares_drop(const struct context *context)
{
	while (end_one(0, context, false))
		;
}
