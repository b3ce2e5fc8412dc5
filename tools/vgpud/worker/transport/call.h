/* SPDX-License-Identifier: MIT */
/* The request and the reply of a call that is being served. */
#ifndef VGPUD_WORKER_CALL_H
#define VGPUD_WORKER_CALL_H

#include <stdlib.h>

#include "api/frame.h"
#include "api/operation.h"
#include "api/visit.h"

struct call {
	void *request; /* at least as long as its handler says */
	size_t request_size;
	struct context *context; /* current on this thread; NULL if the call names none */
	bool waited;

	void *reply;
	size_t reply_size;
	uint64_t small_reply[32];
};

/* Not by an initializer, which would clear the small reply at every call. */
static inline void call_begin(struct call *call, struct call_header *header)
{
	call->request = header + 1;
	call->request_size = header->size - sizeof(*header);
	call->context = NULL;
	call->waited = header->flags & CALL_WAITED;
	call->reply = call->small_reply;
	call->reply_size = 0;
}

static inline void call_end(struct call *call)
{
	if (call->reply != call->small_reply)
		free(call->reply);
}

/* Adds @size zeroed bytes to the reply. What an earlier use returned may move. */
void *call_reply(struct call *call, size_t size);

/* Drops the reply, and returns @error. */
CUresult call_refuse(struct call *call, CUresult error);

/* @size bytes of the request from @offset; the session ends if they are not there. */
void *call_part(const struct call *call, size_t offset, size_t size);

/* The rest of the request from @offset, which must be a string. */
const char *call_string(const struct call *call, size_t offset);

#endif
