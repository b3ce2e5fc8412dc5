/* SPDX-License-Identifier: MIT */
#ifndef VGPU_API_FAULT_H
#define VGPU_API_FAULT_H

#include "api/driver.h"
#include "base/util.h"

/* After these, the driver fails all work in the context. */
static inline bool is_fault(CUresult error)
{
	switch (error) {
	case CUDA_ERROR_ECC_UNCORRECTABLE:
	case CUDA_ERROR_CONTAINED:
	case CUDA_ERROR_ILLEGAL_ADDRESS:
	case CUDA_ERROR_LAUNCH_TIMEOUT:
	case CUDA_ERROR_ASSERT:
	case CUDA_ERROR_HARDWARE_STACK_ERROR ... CUDA_ERROR_LAUNCH_FAILED:
	case CUDA_ERROR_TENSOR_MEMORY_LEAK:
		return true;
	default:
		return false;
	}
}

#endif
