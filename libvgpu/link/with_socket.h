/* SPDX-License-Identifier: MIT */
#ifndef VGPU_LINK_WITH_SOCKET_H
#define VGPU_LINK_WITH_SOCKET_H

#include "link.h"

/*
 * The client's end of @inner, with the socket @fd of its handshake kept open as long as the link
 * is: the link ends when that closes. Owns both, unless it returns NULL for lack of memory.
 */
struct vgpu_link *vgpu_link_with_socket(struct vgpu_link *inner, int fd);

#endif
