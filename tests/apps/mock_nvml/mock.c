// SPDX-License-Identifier: MIT
/*
 * Stands in for the NVML of a GPU host, with a function of each signature. It knows any GPU, and
 * its values depend on the UUID and the arguments, so that a mix-up shows.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "nvml/api.h"

/* A handle is the last four digits of the UUID, plus one. */
#define TAG(device) ((unsigned int)(uintptr_t)(device)-1)

static int started;

nvmlReturn_t nvmlInit_v2(void)
{
	started = !getenv("MOCK_NVML_BROKEN");
	return started ? NVML_SUCCESS : NVML_ERROR_LIB_RM_VERSION_MISMATCH;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
	const char *prefix = getenv("VGPU_CPU_MIG") ? "MIG-" : "GPU-";

	if (!started)
		return NVML_ERROR_UNINITIALIZED;
	if (getenv("MOCK_NVML_EMPTY") || strncmp(uuid, prefix, strlen(prefix)))
		return NVML_ERROR_NOT_FOUND;
	*device = (nvmlDevice_t)(strtoul(uuid + sizeof("GPU-") + 31, NULL, 16) + 1);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned int length)
{
	snprintf(version, length, "%s", getenv("MOCK_NVML_VERSION") ?: "580.1.2");
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *serial, unsigned int length)
{
	snprintf(serial, length, "serial %u", TAG(device));
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetInforomVersion(nvmlDevice_t device, nvmlInforomObject_t object,
					 char *version, unsigned int length)
{
	snprintf(version, length, "inforom %u", object);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
	*pci = (nvmlPciInfo_t){ .bus = 0x99,
				.busId = "00000000:99:00.0",
				.pciDeviceId = 0x233010de };
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfoExt(nvmlDevice_t device, nvmlPciInfoExt_t *pci)
{
	*pci = (nvmlPciInfoExt_t){ .version = pci->version, .baseClass = 3, .subClass = 2 };
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	*memory = (nvmlMemory_t){ .total = 80ULL << 30, .free = 70ULL << 30, .used = 10ULL << 30 };
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
	if (memory->version != nvmlMemory_v2)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	*memory = (nvmlMemory_v2_t){ .version = nvmlMemory_v2,
				     .total = 80ULL << 30,
				     .reserved = 1ULL << 30,
				     .free = 70ULL << 30,
				     .used = 9ULL << 30 };
	return NVML_SUCCESS;
}

/* Fills as much as the version asks for, as a library with a larger structure would. */
nvmlReturn_t nvmlDeviceGetMarginTemperature(nvmlDevice_t device, nvmlMarginTemperature_t *margin)
{
	if (!margin->version)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	for (size_t i = 1; i < (margin->version & 0xffffff) / sizeof(int); i++)
		((int *)margin)[i] = -5;
	return NVML_SUCCESS;
}

/* Rises with each call. */
nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization)
{
	const char *load = getenv("MOCK_NVML_LOAD");
	static unsigned int calls;

	if (getenv("MOCK_NVML_HUNG"))
		pause();
	*utilization =
		(nvmlUtilization_t){ .gpu = load ? strtoul(load, NULL, 10) : ++calls, .memory = 7 };
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t sensor,
				      unsigned int *temp)
{
	*temp = 61;
	return sensor == NVML_TEMPERATURE_GPU ? NVML_SUCCESS : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned int *power)
{
	*power = TAG(device);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t device, unsigned int *speed)
{
	return NVML_ERROR_NO_PERMISSION;
}

nvmlReturn_t nvmlDeviceGetClockInfo(nvmlDevice_t device, nvmlClockType_t type, unsigned int *clock)
{
	*clock = 1000 + type;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetClock(nvmlDevice_t device, nvmlClockType_t type, nvmlClockId_t id,
				unsigned int *clock)
{
	*clock = 1000 + 10 * type + id;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryErrorCounter(nvmlDevice_t device, nvmlMemoryErrorType_t error,
					     nvmlEccCounterType_t counter,
					     nvmlMemoryLocation_t location,
					     unsigned long long *count)
{
	*count = (1ULL << 40) + 100 * error + 10 * counter + location;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerManagementLimitConstraints(nvmlDevice_t device, unsigned int *min,
							  unsigned int *max)
{
	*min = 200000;
	*max = 700000;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEncoderStats(nvmlDevice_t device, unsigned int *count, unsigned int *fps,
				       unsigned int *latency)
{
	*count = 1;
	*fps = 2;
	*latency = 3;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned int *corr, unsigned int *unc,
				       unsigned int *pending, unsigned int *failure)
{
	*corr = 4;
	*unc = 3;
	*pending = 0;
	*failure = 1;
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
	for (nvmlFieldValue_t *field = values; field < values + count; field++) {
		field->nvmlReturn = field->fieldId == NVML_FI_DEV_POWER_INSTANT
					    ? NVML_SUCCESS
					    : NVML_ERROR_NOT_SUPPORTED;
		field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
		field->value.uiVal = 123000 + field->scopeId;
	}
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned int *count,
						     nvmlProcessInfo_t *infos)
{
	unsigned int room = *count;

	*count = 1;
	if (!room)
		return NVML_ERROR_INSUFFICIENT_SIZE;
	*infos = (nvmlProcessInfo_t){ .pid = 4242 };
	return NVML_SUCCESS;
}
