/* SPDX-License-Identifier: MIT */
/* Workers that an earlier daemon left behind. */
#ifndef VGPUD_ADOPT_H
#define VGPUD_ADOPT_H

#include "clients.h"

/*
 * Takes in those that were started for the address at which this daemon now listens. Their keys
 * are unclaimed until tenants_open() or tenants_replace() brings them.
 */
void adopt_workers(struct clients *clients);

#endif
