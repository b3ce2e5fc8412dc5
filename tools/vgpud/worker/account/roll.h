/* SPDX-License-Identifier: MIT */
/*
 * A roll call among the workers of one key. A dead client's memory is freed a moment after its
 * parent has seen it die, and must not count against the program that comes next.
 */
#ifndef VGPUD_WORKER_ROLL_H
#define VGPUD_WORKER_ROLL_H

#include <stdbool.h>

/*
 * Maps the account @fd, and answers for @seat from now on, except while @is_in_doubt says that its
 * client may be dead. Returns 0, or -1 with errno set.
 */
int roll_answer(int fd, unsigned int seat, bool (*is_in_doubt)(void));

/* Waits until each other worker that holds some of @resource has answered, or is gone. */
void roll_call(unsigned int resource);

#endif
