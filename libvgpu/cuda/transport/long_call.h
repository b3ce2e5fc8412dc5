/* SPDX-License-Identifier: MIT */
/* A call that is too long for the ring leaves a short one there; the worker fetches the rest. */
#ifndef VGPU_CUDA_TRANSPORT_LONG_CALL_H
#define VGPU_CUDA_TRANSPORT_LONG_CALL_H

#include "connection.h"

bool call_is_long(const struct call *call);
/* As connection_call(). */
CUresult long_call(struct connection *connection, uint64_t context, struct call *call);

#endif
