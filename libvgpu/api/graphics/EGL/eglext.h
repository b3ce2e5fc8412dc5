/* SPDX-License-Identifier: MIT */
/* Not the real header: only the types that CUDA's prototypes name, so that the build needs none. */
#ifndef VGPU_API_GRAPHICS_EGLEXT_H
#define VGPU_API_GRAPHICS_EGLEXT_H

typedef void *EGLImageKHR;
typedef void *EGLStreamKHR;
typedef void *EGLSyncKHR;

#endif
