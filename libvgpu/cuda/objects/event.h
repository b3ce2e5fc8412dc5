/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_OBJECTS_EVENT_H
#define VGPU_CUDA_OBJECTS_EVENT_H

#include "stream.h"

struct event {
	struct object object;
	_Atomic uint64_t records;
	_Atomic uint64_t records_complete; /* as far as the client has seen */
	struct query query;
	bool loose;
	bool interprocess;
};

/* From now on the event may be recorded unseen: by a graph, a launch or another process. */
void event_let_loose(CUevent handle);
/* The work before so many of its records is over. */
void event_complete(CUevent handle, uint64_t records);

#endif
