// SPDX-License-Identifier: MIT
/* Values that are read on the GPU's host at each call. */
#include <string.h>

#include "session.h"

#define REQUEST(function, ...)                                                                     \
	((struct monitor_request){ .reading = READ_##function, .numbers = { __VA_ARGS__ } })

/* Reads @count values of @size bytes each. */
static nvmlReturn_t read_values(nvmlDevice_t device, struct monitor_request request,
				void *const *values, size_t count, size_t size)
{
	nvmlReturn_t result = session_check_device(device);
	struct monitor_reply reply;

	for (size_t i = 0; i < count; i++)
		result = result ?: require(values[i]);
	result = result ?: session_read(device, request, &reply);
	for (size_t i = 0; i < count && !result; i++)
		memcpy(values[i], reply.outputs[i], size);
	return result;
}

#define READ_VALUES(device, request, first, ...)                                                   \
	({                                                                                         \
		void *const places[] = { first, __VA_ARGS__ };                                     \
		_Static_assert(sizeof(*(first)) <= MONITOR_OUTPUT_SIZE, "fits in a reply");        \
		read_values(device, request, places, ARRAY_SIZE(places), sizeof(*(first)));        \
	})

static nvmlReturn_t read_text(nvmlDevice_t device, struct monitor_request request, char *buffer,
			      unsigned int size)
{
	char text[MONITOR_OUTPUT_SIZE + 1] = {};

	return read_values(device, request, (void *[]){ text }, 1, MONITOR_OUTPUT_SIZE)
		       ?: give_text(buffer, size, text);
}

/* NVML has one system, so the first host that can tell speaks for all. */
static nvmlReturn_t read_system_text(struct monitor_request request, char *buffer,
				     unsigned int size)
{
	nvmlReturn_t result = session_check() ?: require(buffer);
	nvmlDevice_t device;

	for (unsigned int i = 0; !result && (device = session_device(i)); i++) {
		nvmlReturn_t answer = read_text(device, request, buffer, size);

		if (!answer || answer == NVML_ERROR_INSUFFICIENT_SIZE)
			return answer;
	}
	return result ?: NVML_ERROR_NOT_SUPPORTED;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
#define DEFINE_SYSTEM_TEXT(function, ...)                                                          \
	static nvmlReturn_t read_##function(char *text, unsigned int size)                         \
	{                                                                                          \
		return read_system_text(REQUEST(function), text, size);                            \
	}

#define DEFINE_TEXT(function, ...)                                                                 \
	static nvmlReturn_t read_##function(nvmlDevice_t device, char *text, unsigned int size)    \
	{                                                                                          \
		return read_text(device, REQUEST(function), text, size);                           \
	}

#define DEFINE_TEXT_BY_1(function, A)                                                              \
	static nvmlReturn_t read_##function(nvmlDevice_t device, A a, char *text,                  \
					    unsigned int size)                                     \
	{                                                                                          \
		return read_text(device, REQUEST(function, a), text, size);                        \
	}

#define DEFINE_VALUE(function, T)                                                                  \
	static nvmlReturn_t read_##function(nvmlDevice_t device, T *value)                         \
	{                                                                                          \
		return READ_VALUES(device, REQUEST(function), value);                              \
	}

#define DEFINE_VALUE_BY_1(function, A, T)                                                          \
	static nvmlReturn_t read_##function(nvmlDevice_t device, A a, T *value)                    \
	{                                                                                          \
		return READ_VALUES(device, REQUEST(function, a), value);                           \
	}

#define DEFINE_VALUE_BY_2(function, A, B, T)                                                       \
	static nvmlReturn_t read_##function(nvmlDevice_t device, A a, B b, T *value)               \
	{                                                                                          \
		return READ_VALUES(device, REQUEST(function, a, b), value);                        \
	}

#define DEFINE_VALUE_BY_3(function, A, B, C, T)                                                    \
	static nvmlReturn_t read_##function(nvmlDevice_t device, A a, B b, C c, T *value)          \
	{                                                                                          \
		return READ_VALUES(device, REQUEST(function, a, b, c), value);                     \
	}

#define DEFINE_TWO_VALUES(function, T)                                                             \
	static nvmlReturn_t read_##function(nvmlDevice_t device, T *a, T *b)                       \
	{                                                                                          \
		return READ_VALUES(device, REQUEST(function), a, b);                               \
	}

#define DEFINE_THREE_VALUES(function, T)                                                           \
	static nvmlReturn_t read_##function(nvmlDevice_t device, T *a, T *b, T *c)                 \
	{                                                                                          \
		return READ_VALUES(device, REQUEST(function), a, b, c);                            \
	}

#define DEFINE_FOUR_VALUES(function, T)                                                            \
	static nvmlReturn_t read_##function(nvmlDevice_t device, T *a, T *b, T *c, T *d)           \
	{                                                                                          \
		return READ_VALUES(device, REQUEST(function), a, b, c, d);                         \
	}

#define DEFINE_VERSIONED(function, T)                                                              \
	static nvmlReturn_t read_##function(nvmlDevice_t device, T *value)                         \
	{                                                                                          \
		return READ_VALUES(device, REQUEST(function, value ? value->version : 0), value);  \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

#define EXPORT(function)                                                                           \
	_Static_assert(                                                                            \
		__builtin_types_compatible_p(__typeof__(function), __typeof__(read_##function)),   \
		"the table agrees with nvml.h");                                                   \
	__typeof__(function)(function) __attribute__((alias("read_" #function)));

#define DEFINE(number, function, signature, ...)                                                   \
	DEFINE_##signature(function, __VA_ARGS__) EXPORT(function)

FOR_EACH_PLAIN_READING(DEFINE)

/* By the older call, which every host has. */
nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *temperature)
{
	nvmlReturn_t result = session_check_device(device) ?: require(temperature);

	if (result)
		return result;
	if (temperature->version != nvmlTemperature_v1)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	return READ_VALUES(device, REQUEST(nvmlDeviceGetTemperature, temperature->sensorType),
			   &temperature->temperature);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values)
{
	nvmlReturn_t result = session_check_device(device) ?: require(count >= 0 && values);

	for (int i = 0; i < count && !result; i++) {
		nvmlFieldValue_t *field = &values[i];
		nvmlReturn_t failure = READ_VALUES(
			device, REQUEST(nvmlDeviceGetFieldValues, field->fieldId, field->scopeId),
			field);

		if (failure)
			field->nvmlReturn = failure;
	}
	return result;
}

static nvmlReturn_t read_driver_memory(nvmlDevice_t device, nvmlMemory_t *memory)
{
	nvmlReturn_t result =
		READ_VALUES(device, REQUEST(DRIVER_MEMORY), &memory->free, &memory->total);

	if (!result)
		memory->used = memory->total - memory->free;
	return result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory)
{
	nvmlReturn_t result = READ_VALUES(device, REQUEST(nvmlDeviceGetMemoryInfo), memory);

	return result == NVML_ERROR_NOT_SUPPORTED ? read_driver_memory(device, memory) : result;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory)
{
	nvmlReturn_t result = session_check_device(device) ?: require(memory);
	nvmlMemory_t plain;

	if (result)
		return result;
	if (memory->version != nvmlMemory_v2)
		return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
	result = READ_VALUES(device, REQUEST(nvmlDeviceGetMemoryInfo_v2, nvmlMemory_v2), memory);
	if (result != NVML_ERROR_NOT_SUPPORTED)
		return result;

	/* What is reserved lies outside the driver's total. */
	return read_driver_memory(device, &plain)
		       ?: give(memory, ((nvmlMemory_v2_t){ .version = nvmlMemory_v2,
							   .total = plain.total,
							   .free = plain.free,
							   .used = plain.used }));
}

static nvmlReturn_t read_or_recall(nvmlDevice_t device, struct monitor_request request,
				   CUdevice_attribute attribute, unsigned int *value)
{
	nvmlReturn_t result = READ_VALUES(device, request, value);

	if (result != NVML_ERROR_NOT_SUPPORTED ||
	    device->facts.attributes[attribute] == ATTRIBUTE_UNKNOWN)
		return result;
	return give(value, device->facts.attributes[attribute]);
}

/* CUDA and NVML number the modes alike. */
nvmlReturn_t nvmlDeviceGetComputeMode(nvmlDevice_t device, nvmlComputeMode_t *mode)
{
	return read_or_recall(device, REQUEST(nvmlDeviceGetComputeMode),
			      CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, mode);
}

nvmlReturn_t nvmlDeviceGetMemoryBusWidth(nvmlDevice_t device, unsigned int *width)
{
	return read_or_recall(device, REQUEST(nvmlDeviceGetMemoryBusWidth),
			      CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, width);
}
