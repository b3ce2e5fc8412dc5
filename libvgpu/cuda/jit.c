// SPDX-License-Identifier: MIT
#include <string.h>

#include "jit.h"
#include "names.h"

static CUresult read_option(struct jit *jit, CUjit_option option, void **value)
{
	if (option == CU_JIT_INFO_LOG_BUFFER)
		jit->info.buffer = *value;
	else if (option == CU_JIT_ERROR_LOG_BUFFER)
		jit->errors.buffer = *value;
	else if (option == CU_JIT_WALL_TIME)
		jit->wall_time = value;
	else if (jit_option_is_number(option))
		jit->options[jit->count++] = (struct jit_option){ option, (uintptr_t)*value };
	else if ((unsigned int)option >= CU_JIT_NUM_OPTIONS)
		return CUDA_ERROR_INVALID_VALUE;
	else
		return UNSUPPORTED("a JIT option that lists symbols");

	if (option == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES)
		jit->info.size = value;
	if (option == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
		jit->errors.size = value;
	return CUDA_SUCCESS;
}

CUresult jit_read(struct jit *jit, unsigned int count, const CUjit_option *options, void **values)
{
	CUresult result = CUDA_SUCCESS;

	*jit = (struct jit){};
	if (count > JIT_MAX_OPTIONS || (count && !(options && values)))
		return CUDA_ERROR_INVALID_VALUE;
	for (unsigned int i = 0; i < count && !result; i++)
		result = read_option(jit, options[i], &values[i]);
	return result;
}

void jit_write_log(const struct jit_log *log, const char *text, size_t length)
{
	size_t capacity = log->size ? (uint32_t)(uintptr_t)*log->size : 0;

	if (!log->buffer || !capacity)
		return;
	length = MIN(length, capacity - 1);
	*(char *)mempcpy(log->buffer, text, length) = '\0';
	*log->size = (void *)length;
}

void jit_write_time(const struct jit *jit, uint64_t ns)
{
	float milliseconds = (float)ns / NSEC_PER_MSEC;

	if (jit->wall_time)
		memcpy(jit->wall_time, &milliseconds, sizeof(milliseconds));
}
