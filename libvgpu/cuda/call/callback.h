/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CALL_CALLBACK_H
#define VGPU_CUDA_CALL_CALLBACK_H

#include "cuda/transport/transfer.h"
#include "route.h"

/* For a stream that is not capturing. */
CUresult callback_queue(const struct route *route, struct callback callback);

/* Number 0: for a stream that only needs shared memory to be exchanged. */
void host_function_none(void *unused);

/* Any callback exchanges shared memory, and this one does nothing else. */
CUresult callback_exchange(const struct route *route);
/* Before a stream is given work. */
CUresult callback_await_mail(const struct route *route);

#endif
