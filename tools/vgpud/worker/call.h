/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_CALL_H
#define VGPUD_WORKER_CALL_H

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
CUresult serve_callback(struct call *call);
CUresult serve_allocate(struct call *call);
CUresult serve_free(struct call *call);
CUresult serve_monitor(struct call *call);
CUresult serve_share(struct call *call);
CUresult serve_unshare(struct call *call);
CUresult serve_node(struct call *call);
CUresult serve_host_function(struct call *call);
CUresult serve_capture_info(struct call *call);
CUresult serve_graph_print(struct call *call);
CUresult serve_link(struct call *call);
CUresult serve_tensor_map(struct call *call);
CUresult serve_pointer_attribute(struct call *call);
CUresult serve_function(struct call *call);
CUresult serve_offsets(struct call *call);
CUresult serve_query(struct call *call);
CUresult serve_milestone(struct call *call);
CUresult serve_name_word(struct call *call);
CUresult serve_mark(struct call *call);
CUresult serve_graph_copies(struct call *call);
CUresult serve_peer_listen(struct call *call);
CUresult serve_peer_connect(struct call *call);
CUresult serve_peer_copy(struct call *call);
CUresult serve_fuse(struct call *call);

/* Starts the driver, and replies as to OP_HELLO. */
CUresult describe_devices(struct call *call);

/* Runs a call, and tells the client what it needs to know. */
void call_run(struct call_header *header, uint64_t id);

/* Adds @size zeroed bytes to the reply. What an earlier use returned may move. */
void *call_reply(struct call *call, size_t size);

/* Drops the reply, and returns @error. */
CUresult call_refuse(struct call *call, CUresult error);

/*
 * Finds and imports the arrays that follow a request of @request_size, and makes room for a reply
 * of @reply_size with the arrays that follow that.
 */
CUresult call_lay_out(struct call *call, size_t request_size, size_t reply_size,
		      struct array *arrays, size_t count);

/* @size bytes of the request from @offset; the session ends if they are not there. */
void *call_part(const struct call *call, size_t offset, size_t size);

/* The rest of the request from @offset, which must be a string. */
const char *call_string(const struct call *call, size_t offset);

#endif
