// SPDX-License-Identifier: MIT
/* The settings for core dumps. The CPU device writes none, so it refuses to turn them on. */
#include "cpu/device/device.h"

#define MAX_PATH_SIZE 1024

struct cpu_coredump {
	bool on_exception, trigger_host, lightweight, user_trigger;
	unsigned int flags;
	char file[MAX_PATH_SIZE], pipe[MAX_PATH_SIZE];
};

static const struct field {
	size_t offset, size;
} fields[CU_COREDUMP_MAX] = {
#define FIELD(name, member)                                                                        \
	[CU_COREDUMP_##name] = { offsetof(struct cpu_coredump, member),                            \
				 sizeof(((struct cpu_coredump *)0)->member) }
	FIELD(ENABLE_ON_EXCEPTION, on_exception),
	FIELD(TRIGGER_HOST, trigger_host),
	FIELD(LIGHTWEIGHT, lightweight),
	FIELD(ENABLE_USER_TRIGGER, user_trigger),
	FIELD(FILE, file),
	FIELD(PIPE, pipe),
	FIELD(GENERATION_FLAGS, flags),
#undef FIELD
};

static struct cpu_coredump global = { .trigger_host = true,
				      .file = "core.cuda",
				      .pipe = "corepipe.cuda" };

static const struct field *find_field(CUcoredumpSettings setting)
{
	return setting < CU_COREDUMP_MAX && fields[setting].size ? &fields[setting] : NULL;
}

static CUresult get(const struct cpu_coredump *settings, CUcoredumpSettings setting, void *value,
		    size_t *size)
{
	const struct field *field = find_field(setting);
	const char *stored;
	size_t length;

	if (!field || !size)
		return CUDA_ERROR_INVALID_VALUE;
	stored = (const char *)settings + field->offset;
	length = field->size == MAX_PATH_SIZE ? strlen(stored) + 1 : field->size;
	if (value && *size < length)
		return CUDA_ERROR_INVALID_VALUE;
	if (value)
		memcpy(value, stored, length);
	*size = length;
	return CUDA_SUCCESS;
}

static CUresult set(struct cpu_coredump *settings, CUcoredumpSettings setting, const void *value,
		    size_t *size)
{
	const struct field *field = find_field(setting);
	bool is_text = field && field->size == MAX_PATH_SIZE;
	size_t length;

	if (!field || !size)
		return CUDA_ERROR_INVALID_VALUE;
	if (!value)
		return ANSWER(size, field->size);
	length = is_text ? strnlen(value, *size) : *size;
	if (is_text ? length >= field->size : length != field->size)
		return CUDA_ERROR_INVALID_VALUE;
	if ((setting == CU_COREDUMP_ENABLE_ON_EXCEPTION ||
	     setting == CU_COREDUMP_ENABLE_USER_TRIGGER) &&
	    *(const char *)value)
		return CUDA_ERROR_NOT_SUPPORTED;
	memcpy(memset((char *)settings + field->offset, 0, field->size), value, length);
	return CUDA_SUCCESS;
}

CALL(cuCoredumpGetAttribute, NEEDS_CONTEXT, CUcoredumpSettings setting, void *value, size_t *size)
{
	return get(cpu_thread.context->coredump ?: &global, setting, value, size);
}

CALL(cuCoredumpSetAttribute, NEEDS_CONTEXT, CUcoredumpSettings setting, void *value, size_t *size)
{
	struct cpu_context *context = cpu_thread.context;

	if (setting == CU_COREDUMP_ENABLE_USER_TRIGGER || setting == CU_COREDUMP_PIPE)
		return CUDA_ERROR_NOT_PERMITTED;
	if (!context->coredump)
		context->coredump = cpu_duplicate(&global, sizeof(global));
	return set(context->coredump, setting, value, size);
}

CALL(cuCoredumpGetAttributeGlobal, NEEDS_INIT, CUcoredumpSettings setting, void *value,
     size_t *size)
{
	return get(&global, setting, value, size);
}

CALL(cuCoredumpSetAttributeGlobal, NEEDS_INIT, CUcoredumpSettings setting, void *value,
     size_t *size)
{
	return set(&global, setting, value, size);
}
