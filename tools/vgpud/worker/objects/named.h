/* SPDX-License-Identifier: MIT */
/* The handles that the worker names. Each may have an owner, any handle, with which it ends. */
#ifndef VGPUD_WORKER_NAMED_H
#define VGPUD_WORKER_NAMED_H

#include "api/handle.h"

/* The same object keeps the same name. An @owner of 0 leaves its owner as it is. */
uint64_t named_give(enum handle_kind kind, void *real, uint64_t owner);
bool named_find(enum handle_kind kind, uint64_t handle, void **real);
uint64_t named_owner(uint64_t handle);
/* Forgets @handle, if it is a named one, and all that it owns. */
void named_forget(uint64_t handle);

/*
 * Around destroying an object and forgetting it. Otherwise the driver could put another at its
 * address meanwhile, which would be given the dying name.
 */
void named_begin_drop(void);
void named_end_drop(void);

#endif
