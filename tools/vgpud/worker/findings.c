// SPDX-License-Identifier: MIT
#include <stdatomic.h>
#include <stdio.h>

#include "driver.h"
#include "findings.h"

#define CALL(name) ((void **)&driver.name)

struct findings findings;

static const struct {
	enum ability ability;
	CUdevice_attribute attribute; /* that promises it */
	void **calls[4];	      /* by which every use of it begins */
} abilities[] = {
	{ ABILITY_POOLS,
	  CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED,
	  { CALL(cuMemAllocAsync), CALL(cuMemAllocFromPoolAsync) } },
	{ ABILITY_VIRTUAL_MEMORY,
	  CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED,
	  { CALL(cuMemAddressReserve), CALL(cuMemCreate) } },
	{ ABILITY_REGISTERED_MEMORY, 0, { CALL(cuMemHostRegister_v2) } },
	{ ABILITY_MANAGED_MEMORY, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY, { CALL(cuMemAllocManaged) } },
	{ ABILITY_GRAPHS,
	  0,
	  { CALL(cuGraphInstantiateWithFlags), CALL(cuGraphInstantiateWithParams),
	    CALL(cuGraphInstantiate), CALL(cuGraphInstantiate_v2) } },
	{ ABILITY_IPC,
	  CU_DEVICE_ATTRIBUTE_IPC_EVENT_SUPPORTED,
	  { CALL(cuIpcGetMemHandle), CALL(cuIpcOpenMemHandle_v2), CALL(cuIpcGetEventHandle),
	    CALL(cuIpcOpenEventHandle) } },
};

static __typeof__(cuDeviceGetAttribute) *get_attribute;

/* A worker's stderr is its program's. */
static CUresult refuse(void)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&said))
		fputs("vgpu: the host refuses a call in which its driver failed the self-test; \"vgpuctl doctor\" says which, and the cure\n",
		      stderr);
	return CUDA_ERROR_NOT_SUPPORTED;
}

/* So that a program which asks first takes another way. */
static CUresult deny_attribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	CUresult result = get_attribute(value, attribute, device);

	for (size_t i = 0; !result && i < ARRAY_SIZE(abilities); i++)
		if (findings.refused & abilities[i].ability && attribute == abilities[i].attribute)
			*value = 0;
	return result;
}

void findings_refuse_calls(void)
{
	get_attribute = driver.cuDeviceGetAttribute;
	driver.cuDeviceGetAttribute = deny_attribute;
	for (size_t i = 0; i < ARRAY_SIZE(abilities); i++)
		for (size_t j = 0; j < ARRAY_SIZE(abilities[i].calls); j++)
			if (findings.refused & abilities[i].ability && abilities[i].calls[j])
				*abilities[i].calls[j] = refuse;
}
