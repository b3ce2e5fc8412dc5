// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/util.h"
#include "private/private.h"
#include "private/storage.h"

struct entry {
	struct entry *next;
	CUcontext context;
	void *key;
	void *value;
	vgpu_storage_destructor destructor;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry *entries;
/* Rises with each change, which spoils every thread's last answer. */
static _Atomic uint64_t generation;

static __thread struct {
	uint64_t generation;
	CUcontext context;
	void *key;
	void *value;
} last;

/* Libraries name the current context by -1 as well as by NULL. */
static CUresult default_to_current(CUcontext *context)
{
	bool named = *context && (intptr_t)*context != -1;
	CUresult result = named ? CUDA_SUCCESS : cuCtxGetCurrent(context);

	if (result)
		return result;
	return *context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

/* The link to the entry, or the NULL link that ends the list. */
static struct entry **find(CUcontext context, const void *key)
{
	struct entry **link = &entries;

	while (*link && ((*link)->context != context || (*link)->key != key))
		link = &(*link)->next;
	return link;
}

static struct entry *unlink_entry(struct entry **link)
{
	struct entry *entry = *link;

	if (entry) {
		*link = entry->next;
		generation++;
	}
	return entry;
}

CUresult vgpu_storage_put(CUcontext context, void *key, void *value,
			  vgpu_storage_destructor destructor)
{
	CUresult result = default_to_current(&context);
	struct entry *entry;

	if (result)
		return result;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return CUDA_ERROR_OUT_OF_MEMORY;

	pthread_mutex_lock(&lock);
	free(unlink_entry(find(context, key)));
	*entry = (struct entry){ entries, context, key, value, destructor };
	entries = entry;
	pthread_mutex_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult vgpu_storage_remove(CUcontext context, void *key)
{
	CUresult result = default_to_current(&context);

	if (result)
		return result;
	pthread_mutex_lock(&lock);
	free(unlink_entry(find(context, key)));
	pthread_mutex_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult vgpu_storage_get(void **value, CUcontext context, void *key)
{
	CUresult result = default_to_current(&context);
	const struct entry *entry;

	*value = NULL;
	if (result)
		return result;
	if (likely(last.context == context && last.key == key && last.generation == generation)) {
		*value = last.value;
		return CUDA_SUCCESS;
	}

	pthread_mutex_lock(&lock);
	entry = *find(context, key);
	if (entry) {
		last = (typeof(last)){ generation, context, key, entry->value };
		*value = entry->value;
	}
	pthread_mutex_unlock(&lock);
	return entry ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static struct entry *take_any(CUcontext context)
{
	struct entry **link = &entries, *entry;

	pthread_mutex_lock(&lock);
	while (*link && (*link)->context != context)
		link = &(*link)->next;
	entry = unlink_entry(link);
	pthread_mutex_unlock(&lock);
	return entry;
}

void vgpu_private_context_ends(CUcontext context)
{
	struct entry *entry;

	while ((entry = take_any(context))) {
		if (entry->destructor)
			entry->destructor(context, entry->key, entry->value);
		free(entry);
	}
}
