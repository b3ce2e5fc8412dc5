/* SPDX-License-Identifier: MIT */
/*
 * To a driver's unified copies, an address that it does not know is pageable memory of this
 * process. Only the client's twins may be reached so. Any other such address is passed as a
 * device's, which leaves the driver to judge it.
 */
#ifndef VGPUD_WORKER_REACH_H
#define VGPUD_WORKER_REACH_H

#include "tools/vgpud/worker/driver/driver.h"

STAGE(check, cuMemcpyAsync);

void reach_limit(CUDA_MEMCPY3D *copy);

#endif
