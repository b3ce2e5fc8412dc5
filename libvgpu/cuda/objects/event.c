// SPDX-License-Identifier: MIT
#include "event.h"

void event_let_loose(CUevent handle)
{
	struct event *event = object_find(HANDLE_EVENT, handle);

	if (event)
		event->loose = true;
}

void event_complete(CUevent handle, uint64_t records)
{
	struct event *event = object_find(HANDLE_EVENT, handle);

	if (event)
		event->records_complete = records;
}
