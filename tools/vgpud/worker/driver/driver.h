/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_DRIVER_H
#define VGPUD_WORKER_DRIVER_H

#include "api/calls.h"
#include "base/log.h"
#include "base/util.h"

/* The loaded driver. What it lacks returns CUDA_ERROR_NOT_SUPPORTED. */
#define DRIVER_FIELD(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
extern struct driver {
	FOR_EACH_DRIVER_CALL(DRIVER_FIELD)
} driver;

/* A stage's function that stands between the program and a call of the driver. */
#define STAGE(stage, name) __typeof__(name) stage##_##name

/* Makes @call for the program, which is told once if the driver lacks @name. */
#define FOR_PROGRAM(name, call)                                                                    \
	({                                                                                         \
		static _Atomic bool said;                                                          \
		CUresult outcome = (call);                                                         \
                                                                                                   \
		if (unlikely(outcome == CUDA_ERROR_NOT_SUPPORTED))                                 \
			driver_report_lack(driver.name, #name, &said);                             \
		outcome;                                                                           \
	})
bool driver_lacks(const void *call);
void driver_report_lack(const void *call, const char *name, _Atomic bool *said);

/* Loads the driver without initialising it. */
int driver_load(const char *path, struct vgpu_error *error);

const char *driver_error_name(CUresult result);

#endif
