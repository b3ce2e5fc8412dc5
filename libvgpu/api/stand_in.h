/* SPDX-License-Identifier: MIT */
/* What CUDA and NVML say of a GPU whose host is away, and which keeps its number all the same. */
#ifndef VGPU_API_STAND_IN_H
#define VGPU_API_STAND_IN_H

#include <stdio.h>
#include <string.h>

#include "api/operation.h"

/*
 * A runtime does not start unless every device has plausible limits, so it takes those of @model.
 * @place, among the process's GPUs, keeps PCI addresses apart.
 */
static inline void stand_in_describe(struct device_facts *facts, const struct device_facts *model,
				     const uint8_t uuid[16], const char *host, unsigned int place)
{
	*facts = *model;
	facts->memory = 0;
	memcpy(&facts->uuid, uuid, sizeof(facts->uuid));
	snprintf(facts->name, sizeof(facts->name), "unavailable GPU of %.200s", host);
	facts->attributes[CU_DEVICE_ATTRIBUTE_COMPUTE_MODE] = CU_COMPUTEMODE_PROHIBITED;
	facts->attributes[CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID] = 0;
	facts->attributes[CU_DEVICE_ATTRIBUTE_PCI_BUS_ID] = (int32_t)place;
}

#endif
