// SPDX-License-Identifier: MIT
/*
 * Copies that count an array's elements read so many times its format's size from the program. So
 * the format is the one that the program gave, whatever the host says later.
 */
#include <search.h>

#include "api/remote.h"

#define MAX_CHANNELS 4

struct format {
	const void *array; /* or a mipmapped one */
	CUarray_format type;
	unsigned int channels;
	/* Of a mipmapped array: those of its levels that the program has asked for. */
	const void **levels;
	unsigned int level_count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *formats;

static int compare(const void *left, const void *right)
{
	uintptr_t a = (uintptr_t)((const struct format *)left)->array;
	uintptr_t b = (uintptr_t)((const struct format *)right)->array;

	return (a > b) - (a < b);
}

static struct format *find(const void *array)
{
	struct format **found = tfind(&(struct format){ .array = array }, &formats, compare);

	return found ? *found : NULL;
}

static void erase(const void *array)
{
	struct format *format = find(array);

	if (!format)
		return;
	tdelete(format, &formats, compare);
	while (format->level_count)
		erase(format->levels[--format->level_count]);
	free(format->levels);
	free(format);
}

static CUresult insert(const void *array, CUarray_format type, unsigned int channels)
{
	struct format *format = malloc(sizeof(*format));

	erase(array);
	if (format)
		*format = (struct format){ .array = array, .type = type, .channels = channels };
	if (format && tsearch(format, &formats, compare))
		return CUDA_SUCCESS;
	free(format);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult remember(const void *array, CUarray_format type, unsigned int channels)
{
	CUresult result;

	pthread_mutex_lock(&lock);
	result = insert(array, type, channels);
	pthread_mutex_unlock(&lock);
	return result;
}

static CUresult remember_level(CUmipmappedArray mipmap, CUarray level)
{
	CUresult result = CUDA_SUCCESS;
	struct format *parent;
	const void **levels;

	pthread_mutex_lock(&lock);
	parent = find(mipmap);
	if (parent && !find(level)) {
		levels = reallocarray(parent->levels, parent->level_count + 1, sizeof(*levels));
		if (levels) {
			levels[parent->level_count++] = level;
			parent->levels = levels;
		}
		result = levels ? insert(level, parent->type, parent->channels)
				: CUDA_ERROR_OUT_OF_MEMORY;
	}
	pthread_mutex_unlock(&lock);
	return result;
}

static CUresult forget(const void *array)
{
	pthread_mutex_lock(&lock);
	erase(array);
	pthread_mutex_unlock(&lock);
	return CUDA_SUCCESS;
}

/* That of a plane is the driver's choice, and only bounded. */
static CUresult recall(CUarray array, CUarray_format *type, unsigned int *channels)
{
	const struct format *format;

	pthread_mutex_lock(&lock);
	format = find(array);
	if (format)
		*type = format->type;
	*channels = format ? format->channels : MIN(*channels, MAX_CHANNELS);
	pthread_mutex_unlock(&lock);
	return CUDA_SUCCESS;
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape)
{
	struct route route = {};

	return route_current(&route) ?:
	       require(array && shape) ?:
	       remote_cuArrayCreate_v2(&route, array, shape) ?:
	       remember(*array, shape->Format, shape->NumChannels);
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape)
{
	struct route route = {};

	return route_current(&route) ?:
	       require(array && shape) ?:
	       remote_cuArray3DCreate_v2(&route, array, shape) ?:
	       remember(*array, shape->Format, shape->NumChannels);
}

CUresult cuArrayDestroy(CUarray array)
{
	struct route route = {};

	return route_named(&route, HANDLE_ARRAY, (uintptr_t)array) ?:
	       remote_cuArrayDestroy(&route, array) ?:
	       forget(array);
}

CUresult cuArrayGetDescriptor_v2(CUDA_ARRAY_DESCRIPTOR *shape, CUarray array)
{
	struct route route = {};

	return route_named(&route, HANDLE_ARRAY, (uintptr_t)array) ?:
	       require(shape) ?:
	       remote_cuArrayGetDescriptor_v2(&route, shape, array) ?:
	       recall(array, &shape->Format, &shape->NumChannels);
}

CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array)
{
	struct route route = {};

	return route_named(&route, HANDLE_ARRAY, (uintptr_t)array) ?:
	       require(shape) ?:
	       remote_cuArray3DGetDescriptor_v2(&route, shape, array) ?:
	       recall(array, &shape->Format, &shape->NumChannels);
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *mipmap, const CUDA_ARRAY3D_DESCRIPTOR *shape,
				unsigned int level_count)
{
	struct route route = {};

	return route_current(&route) ?:
	       require(mipmap && shape) ?:
	       remote_cuMipmappedArrayCreate(&route, mipmap, shape, level_count) ?:
	       remember(*mipmap, shape->Format, shape->NumChannels);
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray mipmap)
{
	struct route route = {};

	return route_named(&route, HANDLE_MIPMAP, (uintptr_t)mipmap) ?:
	       remote_cuMipmappedArrayDestroy(&route, mipmap) ?:
	       forget(mipmap);
}

CUresult cuMipmappedArrayGetLevel(CUarray *array, CUmipmappedArray mipmap, unsigned int level)
{
	struct route route = {};

	return route_named(&route, HANDLE_MIPMAP, (uintptr_t)mipmap) ?:
	       require(array) ?:
	       remote_cuMipmappedArrayGetLevel(&route, array, mipmap, level) ?:
	       remember_level(mipmap, *array);
}
