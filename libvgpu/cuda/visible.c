// SPDX-License-Identifier: MIT
/* Which GPUs the program sees, and in what order. */
#include <string.h>

#include "link/text.h"
#include "visible.h"

#define BLANKS " \t\r\n"
#define PREFIX_LENGTH strlen("GPU-")

/* Either prefix will do: whether a device is a MIG one is known only once its host has started. */
static bool starts_uuid(const char *word, size_t length, const CUuuid *uuid)
{
	char text[VGPU_UUID_TEXT_SIZE];

	vgpu_uuid_format((const uint8_t *)uuid->bytes, text);
	return length > PREFIX_LENGTH &&
	       (vgpu_has_prefix(word, "GPU-") || vgpu_has_prefix(word, "MIG-")) &&
	       !strncasecmp(word + PREFIX_LENGTH, text + PREFIX_LENGTH, length - PREFIX_LENGTH);
}

/* The device that @word names, by the ordinal that it had before the filter, or NULL. */
static struct device *match(struct device *devices, unsigned int count, const char *word,
			    size_t length)
{
	bool is_ordinal = length && strspn(word, "0123456789") == length;
	struct device *found = NULL;

	for (struct device *device = devices; device < devices + count; device++) {
		if (is_ordinal ? strtol(word, NULL, 10) != device->ordinal
			       : !starts_uuid(word, length, &device->facts.uuid))
			continue;
		if (found)
			return NULL;
		found = device;
	}
	return found;
}

/* As in NVIDIA's driver: ordinals or the starts of UUIDs, up to the first that names no GPU. */
unsigned int devices_filter(struct device *devices, unsigned int count, const char *list)
{
	unsigned int chosen = 0;

	do {
		const char *word = list + strspn(list, BLANKS);
		size_t length = strcspn(word, "," BLANKS);
		struct device *device = match(devices, count, word, length), swapped;

		if (!device || device < devices + chosen)
			break;
		swapped = *device;
		*device = devices[chosen];
		devices[chosen++] = swapped;
		list = word + length + strspn(word + length, BLANKS);
	} while (*list++ == ',');
	return chosen;
}

uint64_t devices_visible_hosts(const struct vgpu_pool *gpus)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");
	struct device *devices = list ? calloc(gpus->gpu_count, sizeof(*devices)) : NULL;
	uint64_t hosts = 0;

	if (!devices)
		return UINT64_MAX;
	for (unsigned int i = 0; i < gpus->gpu_count; i++) {
		bool numbered = i < gpus->gpu_count - gpus->unnumbered;

		devices[i].ordinal = numbered ? (CUdevice)i : CU_DEVICE_INVALID;
		devices[i].remote = (CUdevice)i; /* to know it again */
		memcpy(&devices[i].facts.uuid, gpus->gpus[i].uuid, sizeof(CUuuid));
	}
	for (unsigned int i = devices_filter(devices, gpus->gpu_count, list); i--;)
		hosts |= 1ULL << gpus->gpus[devices[i].remote].host;
	free(devices);
	return hosts;
}
