// SPDX-License-Identifier: MIT
/* A thread's lists of contexts and streams, which end with it. */
#include <pthread.h>

#include "thread_lists.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_key_t key;

static void clean_up(void *unused)
{
	for (unsigned int i = 0; i < this_thread.streams.count; i++)
		cuStreamDestroy_v2(this_thread.streams.handles[i]);
	free(this_thread.streams.handles);
	free(this_thread.contexts.handles);
	this_thread = (struct this_thread){};
}

static void create_key(void)
{
	pthread_key_create(&key, clean_up);
}

CUresult this_thread_append(struct handle_list *list, void *handle)
{
	if (list->count == list->capacity) {
		void **grown = reallocarray(list->handles, 2 * list->capacity + 4, sizeof(handle));

		if (!grown)
			return CUDA_ERROR_OUT_OF_MEMORY;
		list->handles = grown;
		list->capacity = 2 * list->capacity + 4;
		pthread_once(&once, create_key);
		pthread_setspecific(key, &this_thread);
	}
	list->handles[list->count++] = handle;
	return CUDA_SUCCESS;
}
