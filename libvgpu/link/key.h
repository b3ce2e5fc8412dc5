/* SPDX-License-Identifier: MIT */
/* The secret that a GPU host shares with its clients, and the text file that holds it. */
#ifndef VGPU_LINK_KEY_H
#define VGPU_LINK_KEY_H

#include <stddef.h>
#include <stdint.h>

#include "base/log.h"

#define VGPU_DEFAULT_KEY_FILE "/etc/vgpu/key"

struct vgpu_key {
	uint8_t bytes[32];
};

/* The file to read: @option if there is one, or else VGPU_KEY_FILE, or else the default. */
const char *vgpu_key_path(const char *option);

/* @path is for messages. */
int vgpu_key_parse(const char *text, size_t length, const char *path, struct vgpu_key *key,
		   struct vgpu_error *error);
int vgpu_key_load(const char *path, struct vgpu_key *key, struct vgpu_error *error);

/* Writes a new random key to @fd. Returns 0, or -1 with errno set. */
int vgpu_key_generate(int fd);

#endif
