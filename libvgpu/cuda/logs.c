// SPDX-License-Identifier: MIT
/* The error log of the driver on the current context's host. */
#include "api/remote.h"
#include "file.h"

/* The documented size of a full log. */
#define LOG_SIZE 25600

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
	return remote_cuLogsDumpToMemory(&route, iterator, buffer, size, flags);
}

CUresult cuLogsDumpToFile(CUlogIterator *iterator, const char *path, unsigned int flags)
{
	char text[LOG_SIZE];
	size_t size = sizeof(text);

	return require(path) ?:
	       cuLogsDumpToMemory(iterator, text, &size, flags) ?:
	       file_write(path, text, MIN(size, sizeof(text)));
}
