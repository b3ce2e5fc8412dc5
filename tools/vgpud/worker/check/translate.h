/* SPDX-License-Identifier: MIT */
/* Between the client's handles and the driver's, wherever a value holds them. */
#ifndef VGPUD_WORKER_TRANSLATE_H
#define VGPUD_WORKER_TRANSLATE_H

#include "api/visit.h"
#include "tools/vgpud/worker/objects/handle.h"
#include "tools/vgpud/worker/objects/named.h"
#include "tools/vgpud/worker/transport/call.h"

CUresult import(void *value, visit_fn *visit);
CUresult import_array(const struct array *array);

/* A minted kind of handle that the client has never seen becomes 0. */
void export(void *value, visit_fn *visit, uint64_t owner);
void export_array(const struct array *array, uint64_t owner);

/*
 * Finds and imports the arrays that follow a request of @request_size, and makes room for a reply
 * of @reply_size with the arrays that follow that.
 */
CUresult call_lay_out(struct call *call, size_t request_size, size_t reply_size,
		      struct array *arrays, size_t count);

#endif
