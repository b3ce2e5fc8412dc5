/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_PIECE_H
#define VGPUD_WORKER_PIECE_H

#include "tools/vgpud/worker/transport/channel.h"

/* Enqueues the copy of one chunk between @buffer, where it is contiguous, and the device. */
CUresult piece_copy(const struct copy_request *copy, enum direction direction, uint64_t chunk,
		    void *buffer, CUstream stream);

#endif
