/* SPDX-License-Identifier: MIT */
/*
 * Descriptors in a stranger's process. It may have closed its standard ones and print all the same,
 * and it may close ours and give their numbers to its own files.
 */
#ifndef VGPU_BASE_DESCRIPTOR_H
#define VGPU_BASE_DESCRIPTOR_H

#include <stdbool.h>

/*
 * Takes over a new descriptor, or a -1 that it passes on. Returns one above 2 that is closed on
 * exec if @fd was; or -1 with errno set.
 */
int vgpu_descriptor_lift(int fd);

/*
 * From now on, kept descriptors get high numbers, which a program is slow to reach. Call it before
 * starting threads: with those, the system takes many milliseconds to make room.
 */
void vgpu_descriptors_aim_high(void);

/* Like vgpu_descriptor_lift(), and remembers the file. Only vgpu_descriptor_close() may close it.
 */
int vgpu_descriptor_keep(int fd);

/*
 * Whether the program has closed a kept descriptor. For the path of a call, it asks the system
 * again only once the program has had time to open files up to that number.
 */
bool vgpu_descriptor_is_lost(int fd);

/* Closes any descriptor but a lost one. It takes no lock, so a forked child may call it. */
void vgpu_descriptor_close(int fd);

#endif
