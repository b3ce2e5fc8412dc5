/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_HOST_FUNCTION_H
#define VGPUD_WORKER_HOST_FUNCTION_H

/* What a graph's host node runs: the client's function with this number. */
void host_function_run(void *number);

#endif
