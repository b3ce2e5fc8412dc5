/* SPDX-License-Identifier: MIT */
#ifndef VGPU_LINK_ROUTE_H
#define VGPU_LINK_ROUTE_H

#include <stdbool.h>
#include <sys/socket.h>

/* Whether the kernel's route to @to has no gateway. @from may be AF_UNSPEC. False if unknown. */
bool vgpu_route_is_direct(const struct sockaddr_storage *from, const struct sockaddr_storage *to);

#endif
