/* SPDX-License-Identifier: MIT */
#ifndef VGPUD_WORKER_DRIVER_H
#define VGPUD_WORKER_DRIVER_H

#include "api/calls.h"
#include "base/log.h"

/* The loaded driver. What it lacks returns CUDA_ERROR_NOT_SUPPORTED. */
#define DRIVER_FIELD(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
extern struct driver {
	FOR_EACH_DRIVER_CALL(DRIVER_FIELD)
} driver;

/* Loads the driver without initialising it. */
int driver_load(const char *path, struct vgpu_error *error);

const char *driver_error_name(CUresult result);

#endif
