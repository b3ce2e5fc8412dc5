/* SPDX-License-Identifier: MIT */
/* Values that runtimes keep per context. Everywhere, a NULL context is the current one. */
#ifndef VGPU_PRIVATE_STORAGE_H
#define VGPU_PRIVATE_STORAGE_H

#include <cuda.h>

typedef void (*vgpu_storage_destructor)(CUcontext context, void *key, void *value);

CUresult vgpu_storage_put(CUcontext context, void *key, void *value,
			  vgpu_storage_destructor destructor);
/* Does not run the destructor. */
CUresult vgpu_storage_remove(CUcontext context, void *key);
CUresult vgpu_storage_get(void **value, CUcontext context, void *key);

#endif
