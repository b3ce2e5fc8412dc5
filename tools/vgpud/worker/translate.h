/* SPDX-License-Identifier: MIT */
/* Between the client's handles and the driver's, wherever a value holds them. */
#ifndef VGPUD_WORKER_TRANSLATE_H
#define VGPUD_WORKER_TRANSLATE_H

#include "api/visit.h"
#include "handle.h"
#include "named.h"

CUresult import(void *value, visit_fn *visit);
CUresult import_array(const struct array *array);

/* A minted kind of handle that the client has never seen becomes 0. */
void export(void *value, visit_fn *visit, uint64_t owner);
void export_array(const struct array *array, uint64_t owner);

#endif
