// SPDX-License-Identifier: MIT
/* Finding and naming GPUs, always as libcuda.so.1 does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/text.h"
#include "session.h"

nvmlReturn_t give_text(char *buffer, unsigned int size, const char *text)
{
	if (!buffer)
		return NVML_ERROR_INVALID_ARGUMENT;
	if (strlen(text) >= size)
		return NVML_ERROR_INSUFFICIENT_SIZE;
	memcpy(buffer, text, strlen(text) + 1);
	return NVML_SUCCESS;
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion_v2(int *version)
{
	return require(version) ?: session_cuda_version(version);
}

nvmlReturn_t nvmlSystemGetCudaDriverVersion(int *version)
{
	return nvmlSystemGetCudaDriverVersion_v2(version);
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count)
{
	return session_check() ?: give(count, session_device_count());
}

nvmlReturn_t nvmlDeviceGetCount(unsigned int *count)
{
	return nvmlDeviceGetCount_v2(count);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device)
{
	nvmlDevice_t found = session_device(index);

	return session_check() ?: require(found) ?: give(device, found);
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned int index, nvmlDevice_t *device)
{
	return nvmlDeviceGetHandleByIndex_v2(index, device);
}

static nvmlReturn_t find_by_uuid(const uint8_t uuid[16], nvmlDevice_t *found)
{
	nvmlDevice_t device;

	for (unsigned int i = 0; (device = session_device(i)); i++)
		if (!memcmp(&device->facts.uuid, uuid, sizeof(CUuuid)))
			return give(found, device);
	return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device)
{
	nvmlReturn_t result = session_check() ?: require(uuid && device);
	char trimmed[VGPU_UUID_TEXT_SIZE];
	uint8_t bytes[16];

	if (result)
		return result;
	if (vgpu_trim(uuid, strlen(uuid), trimmed, sizeof(trimmed)) ||
	    vgpu_uuid_parse(trimmed, bytes))
		return NVML_ERROR_NOT_FOUND;
	return find_by_uuid(bytes, device);
}

nvmlReturn_t nvmlDeviceGetHandleByUUIDV(const nvmlUUID_t *uuid, nvmlDevice_t *device)
{
	nvmlReturn_t result = session_check() ?: require(uuid && device);

	if (result)
		return result;
	if (uuid->version != nvmlUUID_v1)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	if (uuid->type == NVML_UUID_TYPE_ASCII)
		return nvmlDeviceGetHandleByUUID(uuid->value.str, device);
	if (uuid->type == NVML_UUID_TYPE_BINARY)
		return find_by_uuid(uuid->value.bytes, device);
	return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetHandleBySerial(const char *serial, nvmlDevice_t *device)
{
	nvmlReturn_t result = session_check() ?: require(serial && device);
	char own[MONITOR_OUTPUT_SIZE];
	nvmlDevice_t candidate;

	for (unsigned int i = 0; !result && (candidate = session_device(i)); i++)
		if (!nvmlDeviceGetSerial(candidate, own, sizeof(own)) && !strcmp(own, serial))
			return give(device, candidate);
	return result ?: NVML_ERROR_NOT_FOUND;
}

/* [DOMAIN:]BUS:DEVICE[.FUNCTION], into four zeroed numbers. */
static bool parse_bus_id(const char *id, unsigned long numbers[4])
{
	int count = 0;
	char *end;

	do {
		numbers[0] = numbers[1];
		numbers[1] = numbers[2];
		numbers[2] = strtoul(id, &end, 16);
		if (end == id)
			return false;
		id = end + 1;
	} while (++count < 3 && *end == ':');
	if (*end == '.')
		numbers[3] = strtoul(id, &end, 16);
	return count >= 2 && !end[strspn(end, " \t\r\n")];
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *id, nvmlDevice_t *device)
{
	unsigned long numbers[4] = {};
	nvmlReturn_t result = session_check() ?: require(id && device && parse_bus_id(id, numbers));
	nvmlDevice_t candidate;

	for (unsigned int i = 0; !result && (candidate = session_device(i)); i++)
		if ((uint32_t)ATTRIBUTE(candidate, PCI_DOMAIN_ID) == numbers[0] &&
		    (uint32_t)ATTRIBUTE(candidate, PCI_BUS_ID) == numbers[1] &&
		    (uint32_t)ATTRIBUTE(candidate, PCI_DEVICE_ID) == numbers[2] && !numbers[3])
			return give(device, candidate);
	return result ?: NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId(const char *id, nvmlDevice_t *device)
{
	return nvmlDeviceGetHandleByPciBusId_v2(id, device);
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned int *index)
{
	return session_check_device(device) ?: give(index, device->index);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int length)
{
	return session_check_device(device) ?: give_text(name, length, device->facts.name);
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length)
{
	char text[VGPU_UUID_TEXT_SIZE];

	return session_check_device(device)
		       ?: give_text(uuid, length,
				    vgpu_uuid_format_for(device->facts.name,
							 (uint8_t *)device->facts.uuid.bytes,
							 text));
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor)
{
	return session_check_device(device) ?:
	       give(major, ATTRIBUTE(device, COMPUTE_CAPABILITY_MAJOR)) ?:
	       give(minor, ATTRIBUTE(device, COMPUTE_CAPABILITY_MINOR));
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
	const struct monitor_request request = { .reading = READ_nvmlDeviceGetPciInfo_v3 };
	nvmlReturn_t result = session_check_device(device) ?: require(pci);
	struct monitor_reply reply;
	nvmlPciInfo_t real = {};

	if (result)
		return result;
	/* The address is known even if the make and model are not. No vendor has the id 0. */
	if (!session_read(device, request, &reply))
		memcpy(&real, reply.outputs[0], sizeof(real));

	*pci = (nvmlPciInfo_t){ .domain = ATTRIBUTE(device, PCI_DOMAIN_ID),
				.bus = ATTRIBUTE(device, PCI_BUS_ID),
				.device = ATTRIBUTE(device, PCI_DEVICE_ID),
				.pciDeviceId = real.pciDeviceId,
				.pciSubSystemId = real.pciSubSystemId };
	snprintf(pci->busId, sizeof(pci->busId), NVML_DEVICE_PCI_BUS_ID_FMT,
		 NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
	snprintf(pci->busIdLegacy, sizeof(pci->busIdLegacy), NVML_DEVICE_PCI_BUS_ID_LEGACY_FMT,
		 NVML_DEVICE_PCI_BUS_ID_FMT_ARGS(pci));
	return NVML_SUCCESS;
}

/* Its callers' structure has no room for the long id. */
nvmlReturn_t nvmlDeviceGetPciInfo_v2(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
	nvmlPciInfo_t whole;
	nvmlReturn_t result = nvmlDeviceGetPciInfo_v3(device, &whole) ?: require(pci);

	if (!result)
		memcpy(pci, &whole, offsetof(nvmlPciInfo_t, busId));
	return result;
}

nvmlReturn_t nvmlDeviceGetPciInfo(nvmlDevice_t device, nvmlPciInfo_t *pci)
{
	return nvmlDeviceGetPciInfo_v2(device, pci);
}

nvmlReturn_t nvmlDeviceGetPciInfoExt(nvmlDevice_t device, nvmlPciInfoExt_t *pci)
{
	const struct monitor_request request = { .reading = READ_nvmlDeviceGetPciInfoExt,
						 .numbers = { nvmlPciInfoExt_v1 } };
	nvmlPciInfo_t plain;
	nvmlReturn_t result = nvmlDeviceGetPciInfo_v3(device, &plain) ?: require(pci);
	struct monitor_reply reply;
	nvmlPciInfoExt_t real = {};

	if (result)
		return result;
	if (pci->version != nvmlPciInfoExt_v1)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	/* Class 0 is PCI's "unclassified". */
	if (!session_read(device, request, &reply))
		memcpy(&real, reply.outputs[0], sizeof(real));

	*pci = (nvmlPciInfoExt_t){ .version = pci->version,
				   .domain = plain.domain,
				   .bus = plain.bus,
				   .device = plain.device,
				   .pciDeviceId = plain.pciDeviceId,
				   .pciSubSystemId = plain.pciSubSystemId,
				   .baseClass = real.baseClass,
				   .subClass = real.subClass };
	return give_text(pci->busId, sizeof(pci->busId), plain.busId);
}
