/* SPDX-License-Identifier: MIT */
#ifndef VGPU_BASE_LOG_H
#define VGPU_BASE_LOG_H

/* One line for the user: the cause, then the cure. */
struct vgpu_error {
	char text[512];
};

/* Fills in @error and returns -1. */
int vgpu_fail(struct vgpu_error *error, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

/* Starts each logged line. A program sets it to its name; in a library it stays "vgpu". */
extern const char *vgpu_log_prefix;

/* Writes one line to standard error, in one write, with control characters replaced. */
void vgpu_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
