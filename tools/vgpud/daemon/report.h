/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_REPORT_H
#define VGPUD_REPORT_H

#include <jansson.h>

#include "clients.h"

/* Answers a query over TLS. It blocks, so it runs in a child. Returns 0 or -1. */
int report_send(const struct clients *clients, const struct ticket *ticket);

/* The status of every GPU and client, and what only the operator may know. */
json_t *report_for_operator(const struct clients *clients);

#endif
