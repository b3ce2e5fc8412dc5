/* SPDX-License-Identifier: MIT */
/*
 * A check for life among the workers of one key. A dead client's memory is freed a moment after its
 * parent has seen it die, and must not count against the program that comes next.
 */
#ifndef VGPUD_WORKER_LIVE_CHECK_H
#define VGPUD_WORKER_LIVE_CHECK_H

#include <stdbool.h>

/*
 * Maps the account @fd, and answers for @slot from now on, except while @is_in_doubt says that its
 * client may be dead. Returns 0, or -1 with errno set.
 */
int live_check_answer(int fd, unsigned int slot, bool (*is_in_doubt)(void));

/* Waits until each other worker that holds some of @resource has answered, or is gone. */
void live_check_run(unsigned int resource);

#endif
