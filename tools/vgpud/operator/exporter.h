/* SPDX-License-Identifier: MIT */
/* A process that serves Prometheus over HTTP, so that strangers never reach the one with the key.
 */
#ifndef VGPUD_EXPORTER_H
#define VGPUD_EXPORTER_H

#include <stdbool.h>
#include <sys/types.h>

/*
 * Call it before any secret is loaded. It takes over @listener, and sets @line to the socket on
 * which the process asks for the host's status. Ends the program if it cannot.
 */
pid_t exporter_start(int listener, bool confined, int *line);

#endif
