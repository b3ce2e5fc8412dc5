/* SPDX-License-Identifier: MIT */
/* As much of nvcc's containers as it takes to carry them. */
#ifndef VGPU_API_FATBIN_H
#define VGPU_API_FATBIN_H

#include <stdint.h>

#define FATBIN_MAGIC 0xba55ed50
#define FATBIN_WRAPPER_MAGIC 0x466243b1
#define FATBIN_WRAPPER_PRELINKED 2

struct fatbin_header {
	uint32_t magic;
	uint16_t version;
	uint16_t header_size;
	uint64_t entries_size;
} __attribute__((packed));

struct fatbin_wrapper {
	uint32_t magic;
	uint32_t version;
	const void *fatbin;
	const void **prelinked; /* ends with NULL; only in version FATBIN_WRAPPER_PRELINKED */
};

#endif
