/* SPDX-License-Identifier: MIT */
/* The files that calls name are the client's. */
#ifndef VGPU_CUDA_UTIL_FILE_H
#define VGPU_CUDA_UTIL_FILE_H

#include "api/driver.h"

/* The caller frees @bytes, even after a failure. */
CUresult file_read(const char *path, size_t limit, void **bytes, size_t *size);
CUresult file_write(const char *path, const void *bytes, size_t size);

#endif
