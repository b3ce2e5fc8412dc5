// SPDX-License-Identifier: MIT
#include <stdatomic.h>

#include "api/driver.h"
#include "handle.h"
#include "session.h"

struct entry {
	_Atomic uint64_t handle;
	void *real;
	void *_Atomic note;
};

static struct entry *_Atomic pages[HANDLE_PAGES];

static struct entry *entry_of(uint64_t handle)
{
	struct entry *page = pages[handle_index(handle) / HANDLES_PER_PAGE];

	return page ? &page[handle_index(handle) % HANDLES_PER_PAGE] : NULL;
}

static void add_page(uint64_t handle)
{
	struct entry *page = session_allocate(HANDLES_PER_PAGE * sizeof(*page));
	struct entry *none = NULL;

	if (!atomic_compare_exchange_strong(&pages[handle_index(handle) / HANDLES_PER_PAGE], &none,
					    page))
		free(page);
}

void handle_bind(uint64_t handle, void *real)
{
	struct entry *entry;

	if (!entry_of(handle))
		add_page(handle);
	entry = entry_of(handle);
	free(atomic_exchange(&entry->note, NULL));
	entry->real = real;
	entry->handle = handle;
}

void handle_forget(uint64_t handle)
{
	struct entry *entry = entry_of(handle);

	if (entry)
		atomic_compare_exchange_strong(&entry->handle, &handle, 0);
}

bool handle_find(enum handle_kind kind, uint64_t handle, void **real)
{
	struct entry *entry = entry_of(handle);

	if (kind == HANDLE_STREAM && handle == (uintptr_t)CU_STREAM_LEGACY) {
		*real = CU_STREAM_LEGACY;
		return true;
	}
	if (handle_kind(handle) != kind || !entry || entry->handle != handle)
		return false;
	*real = entry->real;
	return true;
}

void *_Atomic *handle_note(uint64_t handle)
{
	return &entry_of(handle)->note;
}
