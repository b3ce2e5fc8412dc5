// SPDX-License-Identifier: MIT
/* Which GPUs the program sees, and in what order. */
#include <stdio.h>
#include <string.h>

#include "host.h"

#define BLANKS " \t\r\n"
#define UUID_TEXT_SIZE sizeof("GPU-01234567-0123-0123-0123-0123456789ab")

static void format_uuid(char *text, const CUuuid *uuid)
{
	text = stpcpy(text, "GPU");
	for (int i = 0; i < 16; i++) {
		bool dash = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;

		text += sprintf(text, dash ? "-%02x" : "%02x", (uint8_t)uuid->bytes[i]);
	}
}

/* The device that @word names, by the ordinal that it had before the filter, or NULL. */
static struct device *match(struct device *devices, unsigned int count, const char *word,
			    size_t length)
{
	bool is_ordinal = length && strspn(word, "0123456789") == length;
	struct device *found = NULL;
	char uuid[UUID_TEXT_SIZE];

	for (struct device *device = devices; device < devices + count; device++) {
		format_uuid(uuid, &device->facts.uuid);
		if (is_ordinal ? strtol(word, NULL, 10) != device->ordinal
			       : length <= strlen("GPU-") || strncasecmp(word, uuid, length) != 0)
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
