/* SPDX-License-Identifier: MIT */
/* Small values as people type them. Parsers ignore letter case, and return 0 or -1. */
#ifndef VGPU_LINK_TEXT_H
#define VGPU_LINK_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VGPU_UUID_TEXT_SIZE sizeof("GPU-01234567-89ab-cdef-0123-456789abcdef")

/* The environment variable @name, or NULL if it is unset or blank. */
const char *vgpu_variable(const char *name);

bool vgpu_has_prefix(const char *text, const char *prefix);

/* Copies @length characters without the space around them. Fails if they do not fit. */
int vgpu_trim(const char *text, size_t length, char *copy, size_t size);

/* Decimal digits, and nothing else but space around them. */
int vgpu_number_parse(const char *text, uint32_t limit, uint32_t *number);

int vgpu_hex_parse(const char *text, uint8_t *bytes, size_t count);
void vgpu_hex_format(const uint8_t *bytes, size_t count, char *text);

/* As nvidia-smi prints it; "GPU-" or "MIG-" and the dashes may be left out. */
int vgpu_uuid_parse(const char *text, uint8_t uuid[16]);
const char *vgpu_uuid_format(const uint8_t uuid[16], char text[VGPU_UUID_TEXT_SIZE]);
/* The same for a device of the model @name. The driver finds a MIG device only under "MIG-". */
const char *vgpu_uuid_format_for(const char *name, const uint8_t uuid[16],
				 char text[VGPU_UUID_TEXT_SIZE]);

#endif
