/* SPDX-License-Identifier: MIT */
/* From the client's handles to the driver's. Lookups take no lock. */
#ifndef VGPUD_WORKER_HANDLE_H
#define VGPUD_WORKER_HANDLE_H

#include <stdbool.h>

#include "api/handle.h"

void handle_bind(uint64_t handle, void *real);
void handle_forget(uint64_t handle);
bool handle_find(enum handle_kind kind, uint64_t handle, void **real);

/* Room for one allocation about a bound handle. It is freed when the handle's place is reused. */
void *_Atomic *handle_note(uint64_t handle);

#endif
