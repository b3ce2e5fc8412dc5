/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_CALL_H
#define VGPUD_WORKER_CALL_H

#include "api/frame.h"
#include "api/operation.h"

struct call {
	const void *request; /* at least as long as its handler says */
	size_t request_size;
	struct context *context; /* current on this thread; NULL if the call names none */
	bool waited;

	void *reply;
	size_t reply_size;
	uint64_t small_reply[32];
};

struct handler {
	CUresult (*serve)(struct call *call);
	size_t request_size;
};

/* By call number. */
extern const struct handler generated_handlers[];
extern const size_t generated_handler_count;

CUresult serve_hello(struct call *call);
CUresult serve_context_open(struct call *call);
CUresult serve_context_close(struct call *call);
CUresult serve_load(struct call *call);
CUresult serve_launch(struct call *call);
CUresult serve_upload(struct call *call);
CUresult serve_download(struct call *call);
CUresult serve_device_copy(struct call *call);
CUresult serve_callback(struct call *call);
CUresult serve_allocate(struct call *call);
CUresult serve_free(struct call *call);
CUresult serve_monitor(struct call *call);

/* Starts the driver, and replies as to OP_HELLO. */
CUresult describe_devices(struct call *call);

/* Runs a call, and tells the client what it needs to know. */
void call_run(const struct call_header *header, uint64_t id);

/* Adds @size zeroed bytes to the reply. What an earlier use returned may move. */
void *call_reply(struct call *call, size_t size);

/* @size bytes of the request from @offset; the session ends if they are not there. */
const void *call_part(const struct call *call, size_t offset, size_t size);

/* The rest of the request from @offset, or NULL unless that is a string. */
const char *call_string(const struct call *call, size_t offset);

#endif
