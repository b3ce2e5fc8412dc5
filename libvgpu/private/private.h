/* SPDX-License-Identifier: MIT */
/*
 * The CUDA runtime's private export tables, for both of vgpu's drivers.
 *
 * NVIDIA's runtime and libraries ask the driver for tables of functions through
 * cuGetExportTable, and do not start without them. The tables are undocumented and can
 * change with any release. What is here comes from watching the calls and from the notes of
 * other open-source drivers.
 *
 * This code reaches the driver that it is linked into (with -Bsymbolic) through one hook,
 * vgpu_driver_primary_context(), and these public calls: cuDriverGetVersion, cuGetProcAddress_v2,
 * cuDeviceGetCount, cuDeviceGet, cuDeviceGetUuid_v2, cuDeviceGetAttribute, cuCtxGetCurrent,
 * cuCtxGetId, cuStreamGetId, cuModuleLoadData, cuModuleGetFunctionCount and
 * cuModuleEnumerateFunctions.
 * cuCtxGetCurrent runs on nearly every runtime call, and the two id calls on every GEMM.
 */
#ifndef VGPU_PRIVATE_PRIVATE_H
#define VGPU_PRIVATE_PRIVATE_H

#include <cuda.h>

/* All of cuGetExportTable. It works before cuInit; an unknown @id is an error. */
CUresult vgpu_private_get_table(const void **table, const CUuuid *id);

/*
 * Runs the destructors of what runtimes have stored under @context, and forgets it. A driver
 * calls this when it resets or destroys a context: first, while the context still works, and
 * with no lock held, since the destructors call the driver.
 */
void vgpu_private_context_ends(CUcontext context);

/*
 * Defined by the driver: the handle of @device's primary context, without retaining it. The
 * handle never changes, and cuCtxSetCurrent must accept it while the context is inactive.
 */
CUresult vgpu_driver_primary_context(CUcontext *context, CUdevice device);

#endif
