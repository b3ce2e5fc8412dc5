/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_STAGES_H
#define VGPUD_WORKER_STAGES_H

#include "api/frame.h"

/* Runs a call, and tells the client what it needs to know. */
void stages_run(struct call_header *header, uint64_t id);

#endif
