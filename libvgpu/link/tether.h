/* SPDX-License-Identifier: MIT */
#ifndef VGPU_LINK_TETHER_H
#define VGPU_LINK_TETHER_H

#include "link/link.h"

/*
 * The client's end of @inner, with the socket @fd of its handshake kept open as long as the link
 * is: the link ends when that closes. Owns both, unless it returns NULL for lack of memory.
 */
struct vgpu_link *vgpu_tether_create(struct vgpu_link *inner, int fd);

#endif
