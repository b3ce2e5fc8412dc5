/* SPDX-License-Identifier: MIT */
#ifndef VGPU_TESTS_IPC_H
#define VGPU_TESTS_IPC_H

#include "conformance.h"

struct exports {
	CUipcMemHandle memory;
	CUipcEventHandle event;
};

/* Call it before cuInit. The child receives what its parent sends. */
pid_t start_importer(void (*function)(void));
void send_exports(const struct exports *exports);
struct exports receive_exports(void);

#endif
