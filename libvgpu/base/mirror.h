/* SPDX-License-Identifier: MIT */
#ifndef VGPU_BASE_MIRROR_H
#define VGPU_BASE_MIRROR_H

#include <stddef.h>

/*
 * Maps @size bytes twice in a row, so that nothing in a ring of that size wraps. A forked child
 * does not inherit them. Returns NULL on failure.
 */
char *vgpu_mirror_map(size_t size);

#endif
