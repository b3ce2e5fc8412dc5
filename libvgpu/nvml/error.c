// SPDX-License-Identifier: MIT
#include "api.h"
#include "base/util.h"

/* Scripts match the common ones, such as "Not Supported", in what programs print. */
static const char *const names[] = {
	[NVML_SUCCESS] = "Success",
	[NVML_ERROR_UNINITIALIZED] = "Uninitialized",
	[NVML_ERROR_INVALID_ARGUMENT] = "Invalid Argument",
	[NVML_ERROR_NOT_SUPPORTED] = "Not Supported",
	[NVML_ERROR_NO_PERMISSION] = "Insufficient Permissions",
	[NVML_ERROR_ALREADY_INITIALIZED] = "Already Initialized",
	[NVML_ERROR_NOT_FOUND] = "Not Found",
	[NVML_ERROR_INSUFFICIENT_SIZE] = "Insufficient Size",
	[NVML_ERROR_INSUFFICIENT_POWER] = "Insufficient External Power",
	[NVML_ERROR_DRIVER_NOT_LOADED] = "Driver Not Loaded",
	[NVML_ERROR_TIMEOUT] = "Timeout",
	[NVML_ERROR_IRQ_ISSUE] = "Interrupt Fault",
	[NVML_ERROR_LIBRARY_NOT_FOUND] = "Library Not Found",
	[NVML_ERROR_FUNCTION_NOT_FOUND] = "Function Not Found",
	[NVML_ERROR_CORRUPTED_INFOROM] = "Corrupted infoROM",
	[NVML_ERROR_GPU_IS_LOST] = "GPU is lost",
	[NVML_ERROR_RESET_REQUIRED] = "Reset Required",
	[NVML_ERROR_OPERATING_SYSTEM] = "Blocked by the Operating System",
	[NVML_ERROR_LIB_RM_VERSION_MISMATCH] = "Driver and Library Versions Differ",
	[NVML_ERROR_IN_USE] = "In Use",
	[NVML_ERROR_MEMORY] = "Insufficient Memory",
	[NVML_ERROR_NO_DATA] = "No Data",
	[NVML_ERROR_VGPU_ECC_NOT_SUPPORTED] = "Not Supported with ECC",
	[NVML_ERROR_INSUFFICIENT_RESOURCES] = "Insufficient Resources",
	[NVML_ERROR_FREQ_NOT_SUPPORTED] = "Frequency Not Supported",
	[NVML_ERROR_ARGUMENT_VERSION_MISMATCH] = "Argument Version Mismatch",
	[NVML_ERROR_DEPRECATED] = "Deprecated",
	[NVML_ERROR_NOT_READY] = "Not Ready",
	[NVML_ERROR_GPU_NOT_FOUND] = "GPU Not Found",
	[NVML_ERROR_INVALID_STATE] = "Invalid State",
	[NVML_ERROR_RESET_TYPE_NOT_SUPPORTED] = "Reset Type Not Supported",
};

const char *nvmlErrorString(nvmlReturn_t result)
{
	return result < ARRAY_SIZE(names) ? names[result] : "Unknown Error";
}
