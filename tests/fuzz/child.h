/* SPDX-License-Identifier: MIT */
/*
 * A client or a worker lasts as long as its process, so each input gets a process of its own: a
 * real one from child.c, or a simulated one from in_process/.
 */
#ifndef VGPU_FUZZ_CHILD_H
#define VGPU_FUZZ_CHILD_H

#include "fuzz.h"

/* A fuzzer must not linger over an input that stalls; a test must not give up on a busy machine. */
#ifdef WITH_LIBFUZZER
#define SLOWNESS 1
#else
#define SLOWNESS 40
#endif

#pragma GCC visibility push(default)

extern const bool child_is_a_process;

/* For good, so that no input can make this process or a child reach any host. */
void forbid_sockets(void);

/*
 * Runs @body in a child, which may also end by _exit() with any status. One that goes on for too
 * long is stopped, which is no fault. Aborts if it crashed.
 */
void child_run(void (*body)(struct input input), struct input input);

#pragma GCC visibility pop

#endif
