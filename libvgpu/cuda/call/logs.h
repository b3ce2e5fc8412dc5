/* SPDX-License-Identifier: MIT */
#ifndef VGPU_CUDA_CALL_LOGS_H
#define VGPU_CUDA_CALL_LOGS_H

#include "cuda/objects/host.h"

/* After a call has failed: passes what the driver logged to the program's callbacks, if any. */
void logs_deliver(struct host *host);

#endif
