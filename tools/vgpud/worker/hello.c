// SPDX-License-Identifier: MIT
/* The first call: agree on addresses, start the driver and describe its GPUs. */
#include "call.h"
#include "driver.h"
#include "fence.h"
#include "session.h"

static CUresult describe(int ordinal, struct device_facts *facts)
{
	CUdevice device;
	CUresult result = driver.cuDeviceGet(&device, ordinal);

	if (result)
		return result;
	for (int i = 0; i < ATTRIBUTE_SLOTS; i++)
		if (driver.cuDeviceGetAttribute(&facts->attributes[i], i, device))
			facts->attributes[i] = ATTRIBUTE_UNKNOWN;
	return driver.cuDeviceGetUuid_v2(&facts->uuid, device) ?:
	       driver.cuDeviceTotalMem_v2(&facts->memory, device) ?:
	       driver.cuDeviceGetName(facts->name, sizeof(facts->name), device);
}

CUresult describe_devices(struct call *call)
{
	struct hello_reply *reply;
	int count, version;
	CUresult result;

	result = driver.cuInit(0) ?:
		 driver.cuDriverGetVersion(&version) ?:
		 driver.cuDeviceGetCount(&count);
	if (result)
		return result;

	reply = call_reply(call, sizeof(*reply));
	*reply = (struct hello_reply){ .driver_version = version, .device_count = count };
	for (int i = 0; i < count && !result; i++)
		result = describe(i, call_reply(call, sizeof(struct device_facts)));
	return result;
}

CUresult serve_hello(struct call *call)
{
	const struct hello_request *request = call->request;
	struct vgpu_error error;

	if (!driver.cuInit && driver_load(session.driver_path, &error))
		session_abort(error.text);
	if (!fence_around(&request->device, &request->pinned))
		return CUDA_ERROR_ALREADY_MAPPED;
	return describe_devices(call);
}
