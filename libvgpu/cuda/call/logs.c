// SPDX-License-Identifier: MIT
/* The error logs of the hosts' drivers. A dump is from that of the current context. */
#include <stdatomic.h>
#include <string.h>

#include "api/remote.h"
#include "cuda/objects/this_thread.h"
#include "cuda/util/file.h"
#include "link/pool.h"
#include "logs.h"

/* The documented size of a full log. */
#define LOG_SIZE 25600

struct listener {
	CUlogsCallback function;
	void *data;
	LIST_ENTRY(listener) others;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, listener) listeners;
static atomic_uint listener_count;
static CUlogIterator unheard[VGPU_MAX_HOSTS];
/* Reading a log is a call too, and may fail. */
static __thread bool holds_lock;

CUresult cuLogsCurrent(CUlogIterator *iterator, unsigned int flags)
{
	struct route route = {};

	return route_location(&route, NULL) ?:
	       require(iterator) ?:
	       remote_cuLogsCurrent(&route, iterator, flags);
}

CUresult cuLogsDumpToMemory(CUlogIterator *iterator, char *buffer, size_t *size, unsigned int flags)
{
	struct route route = {};
	CUresult result = route_location(&route, NULL) ?: require(buffer && size);

	if (result)
		return result;
	*size = MIN(*size, LOG_SIZE);
	result = remote_cuLogsDumpToMemory(&route, iterator, buffer, size, flags);
	if (result)
		*size = 0;
	return result;
}

CUresult cuLogsDumpToFile(CUlogIterator *iterator, const char *path, unsigned int flags)
{
	size_t size = LOG_SIZE;
	char *text = malloc(size);
	CUresult result;

	if (!text)
		return CUDA_ERROR_OUT_OF_MEMORY;
	result = require(path) ?:
		 cuLogsDumpToMemory(iterator, text, &size, flags) ?:
		 file_write(path, text, size);
	free(text);
	return result;
}

static void take_lock(void)
{
	pthread_mutex_lock(&lock);
	holds_lock = true;
}

static void drop_lock(void)
{
	holds_lock = false;
	pthread_mutex_unlock(&lock);
}

static void tell_listeners(char *text)
{
	struct listener *listener;
	char *line;

	this_thread.in_callback = true;
	while ((line = strsep(&text, "\n"))) {
		bool warns = strstr(line, "[CUDA][W]");

		LIST_FOREACH(listener, &listeners, others)
			if (*line)
				listener->function(listener->data,
						   warns ? CU_LOG_LEVEL_WARNING
							 : CU_LOG_LEVEL_ERROR,
						   line, strlen(line));
	}
	this_thread.in_callback = false;
}

void logs_deliver(struct host *host)
{
	size_t size = LOG_SIZE;
	char *text;

	if (!listener_count || holds_lock)
		return;
	text = calloc(1, size + 1);
	take_lock();
	if (text && !remote_cuLogsDumpToMemory(&(struct route){ .host = host },
					       &unheard[host->index], text, &size, 0))
		tell_listeners(text);
	drop_lock();
	free(text);
}

/* Fails only if no host keeps a log. */
static CUresult skip_old_lines(void)
{
	CUresult result = CUDA_ERROR_NOT_SUPPORTED;

	for (const struct device *device = machine.devices;
	     device < machine.devices + machine.device_count; device++)
		if (!remote_cuLogsCurrent(&(struct route){ .host = device->host },
					  &unheard[device->host->index], 0))
			result = CUDA_SUCCESS;
	return result;
}

CUresult cuLogsRegisterCallback(CUlogsCallback function, void *data, CUlogsCallbackHandle *handle)
{
	CUresult result = library_ready() ?: require(function);
	struct listener *listener;

	if (result)
		return result;
	listener = malloc(sizeof(*listener));
	if (!listener)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*listener = (struct listener){ .function = function, .data = data };

	take_lock();
	result = listener_count ? CUDA_SUCCESS : skip_old_lines();
	if (result) {
		free(listener);
	} else {
		LIST_INSERT_HEAD(&listeners, listener, others);
		listener_count++;
		give(handle, (CUlogsCallbackHandle)listener);
	}
	drop_lock();
	return result;
}

CUresult cuLogsUnregisterCallback(CUlogsCallbackHandle handle)
{
	CUresult result = library_ready();
	struct listener *listener;

	if (result)
		return result;
	take_lock();
	LIST_FOREACH(listener, &listeners, others)
		if (listener == (struct listener *)handle)
			break;
	result = require(listener);
	if (listener) {
		LIST_REMOVE(listener, others);
		listener_count--;
		free(listener);
	}
	drop_lock();
	return result;
}
