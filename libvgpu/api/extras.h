/* SPDX-License-Identifier: MIT */
/* What NVIDIA's library exports beyond <cuda.h>. Some loaders insist on finding it. */
#ifndef VGPU_API_EXTRAS_H
#define VGPU_API_EXTRAS_H

/* These need the older types, which are missing if a test has included <cuda.h> itself. */
#ifndef cuMemAlloc
#include <cudaEGLTypedefs.h>
#include <cudaGLTypedefs.h>
#include <cudaVDPAUTypedefs.h>
#endif

/* No header declares these. */
CUresult cuMemGetAttribute(void);
CUresult cuMemGetAttribute_v2(void);

#endif
