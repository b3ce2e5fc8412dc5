/* SPDX-License-Identifier: MIT */
/*
 * Module images that clients have sent, by their SHA-256, in memory that the workers of one key
 * share. The newest overwrite the oldest.
 *
 * There is no lock and no trust: a reader checks its own copy against the digest, so a race or a
 * worker gone bad can only cause a miss.
 */
#ifndef VGPUD_WORKER_IMAGE_CACHE_H
#define VGPUD_WORKER_IMAGE_CACHE_H

#include "link/digest.h"

/* With -1, there is no cache. */
void image_cache_open(int fd);
bool image_cache_is_open(void);

bool image_cache_read(const uint8_t digest[VGPU_DIGEST_SIZE], void *image, uint64_t size);
void image_cache_write(const uint8_t digest[VGPU_DIGEST_SIZE], const void *image, uint64_t size);

#endif
