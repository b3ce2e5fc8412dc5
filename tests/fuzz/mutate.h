/* SPDX-License-Identifier: MIT */
/*
 * An input that starts a client or a worker must not be wasted on a shifted stream. So these
 * targets' inputs are changed a field or a whole record at a time.
 */
#ifndef VGPU_FUZZ_MUTATE_H
#define VGPU_FUZZ_MUTATE_H

#include "api/frame.h"

/* Only so much of a frame of data is in an input. */
#define DATA_KEPT 8

/* Each returns the new size. Frames come after one byte. */
size_t mutate_calls(uint8_t *data, size_t size, size_t room, unsigned int seed);
size_t mutate_frames(uint8_t *data, size_t size, size_t room, unsigned int seed);

#endif
