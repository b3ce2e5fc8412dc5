// SPDX-License-Identifier: MIT
/* The driver's log, which has a line for each call that failed. */
#include <stdio.h>

#include "cpu/lookup.h"

#define LINES 100
#define LINE_SIZE 128
#define LOST_NOTICE "Earlier messages were dropped.\n"

struct listener {
	struct cpu_object object;
	CUlogsCallback function;
	void *data;
};

static const struct cpu_class listener_class;
static struct cpu_list listeners;
static char lines[LINES][LINE_SIZE];
static CUlogIterator line_count;

void cpu_journal_failure(const char *call, CUresult result)
{
	const struct listener *listener;
	char line[LINE_SIZE];
	size_t length;

	length = snprintf(line, sizeof(line), "%s returned %s", call, cpu_error_find(result)->name);
	memcpy(lines[line_count++ % LINES], line, sizeof(line));
	for_each_item(listener, &listeners) {
		struct listener copy = *listener;

		cpu_thread.runs_callbacks = true;
		cpu_unlock();
		copy.function(copy.data, CU_LOG_LEVEL_ERROR, line, length);
		cpu_lock();
		cpu_thread.runs_callbacks = false;
	}
}

CALL(cuLogsRegisterCallback, NEEDS_INIT, CUlogsCallback function, void *data,
     CUlogsCallbackHandle *handle)
{
	struct listener *listener = cpu_create(&listener_class, sizeof(*listener), NULL);

	if (!function)
		return CUDA_ERROR_INVALID_VALUE;
	listener->function = function;
	listener->data = data;
	cpu_publish(listener);
	cpu_list_add(&listeners, listener);
	SET_IF_WANTED(handle, listener->object.handle);
	return CUDA_SUCCESS;
}

CALL(cuLogsUnregisterCallback, NEEDS_INIT, CUlogsCallbackHandle handle)
{
	struct listener *listener = cpu_lookup(&listener_class, handle);

	if (!cpu_list_remove(&listeners, listener))
		return CUDA_ERROR_INVALID_VALUE;
	cpu_close(listener);
	return CUDA_SUCCESS;
}

CALL(cuLogsCurrent, NEEDS_INIT, CUlogIterator *iterator, unsigned int flags)
{
	return flags ? CUDA_ERROR_INVALID_VALUE : ANSWER(iterator, line_count);
}

/* How many of the newest @wanted lines are kept, and fit in @room. */
static unsigned int lines_that_fit(unsigned int wanted, size_t room)
{
	unsigned int count = 0;

	for (size_t used = 0; count < MIN(wanted, LINES); count++) {
		used += strlen(lines[(line_count - 1 - count) % LINES]) + 1;
		if (used >= room)
			break;
	}
	return count;
}

CALL(cuLogsDumpToMemory, NEEDS_INIT, CUlogIterator *iterator, char *buffer, size_t *size,
     unsigned int flags)
{
	unsigned int first = iterator ? *iterator : 0, wanted = line_count - first, count;
	char *end = buffer;

	if (!buffer || !size || !*size || flags || first > line_count)
		return CUDA_ERROR_INVALID_VALUE;
	*end = '\0';
	count = lines_that_fit(wanted, *size);
	if (count < wanted) {
		count = lines_that_fit(wanted, *size - MIN(*size, strlen(LOST_NOTICE)));
		if (count)
			end = stpcpy(end, LOST_NOTICE);
	}
	for (unsigned int i = line_count - count; i < line_count; i++)
		end = stpcpy(stpcpy(end, lines[i % LINES]), "\n");
	*size = end - buffer;
	if (wanted && !count)
		return CUDA_ERROR_INVALID_VALUE;
	SET_IF_WANTED(iterator, line_count);
	return CUDA_SUCCESS;
}

CALL(cuLogsDumpToFile, NEEDS_INIT, CUlogIterator *iterator, const char *path, unsigned int flags)
{
	char text[sizeof(lines) + sizeof(LOST_NOTICE)];
	size_t size = sizeof(text);
	FILE *file;

	if (!path)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(call_cuLogsDumpToMemory(iterator, text, &size, flags));
	file = fopen(path, "we");
	if (!file)
		return CUDA_ERROR_INVALID_VALUE;
	fputs(text, file);
	return fclose(file) ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}
