/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_METRICS_H
#define VGPUD_METRICS_H

#include <event2/buffer.h>
#include <jansson.h>

/* Writes @status, the operator's report, in Prometheus's text format. */
void metrics_write(struct evbuffer *text, const json_t *status);

#endif
