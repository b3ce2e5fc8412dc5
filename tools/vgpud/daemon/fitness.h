/* SPDX-License-Identifier: MIT */
/* When the daemon runs its self-test, and what it does with the result. */
#ifndef VGPUD_FITNESS_H
#define VGPUD_FITNESS_H

#include "host.h"

/* These need host_probe(). The first is "vgpud --self-test". */
_Noreturn void fitness_print(struct host *host);
/* Ends the program if no client could run, unless the GPUs may only be busy. */
void fitness_prove(struct host *host);

/* Goes on in the background, with more patience, if a step was late. Call it once the daemon
 * serves. */
void fitness_follow_up(struct host *host);
/* After a child has been collected: the test in the background, or a worker that has freed a GPU.
 */
void fitness_note_end(struct host *host, pid_t child, bool was_worker);

#endif
