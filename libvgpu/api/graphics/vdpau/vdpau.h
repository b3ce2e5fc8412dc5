/* SPDX-License-Identifier: MIT */
/* Not the real header: only the types that CUDA's prototypes name, so that the build needs none. */
#ifndef VGPU_API_GRAPHICS_VDPAU_H
#define VGPU_API_GRAPHICS_VDPAU_H

typedef unsigned int VdpDevice;
typedef unsigned int VdpOutputSurface;
typedef unsigned int VdpVideoSurface;
typedef int VdpGetProcAddress(VdpDevice device, unsigned int id, void **function);

#endif
