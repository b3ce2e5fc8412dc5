// SPDX-License-Identifier: MIT
#include <errno.h>
#include <netinet/in.h>
#include <string.h>

#include "link/digest.h"
#include "link/text.h"
#include "tools/common/field.h"
#include "tools/common/tool.h"
#include "tools/vgpuctl/place.h"

static void make_uuid(const struct vgpu_roster_host *host, unsigned int entry,
		      uint8_t uuid[VGPU_UUID_SIZE])
{
	struct {
		struct vgpu_selector selector;
		char host[sizeof(host->endpoint.name)];
	} words = { .selector = host->wishes[entry].selector };
	uint8_t digest[VGPU_DIGEST_SIZE];

	snprintf(words.host, sizeof(words.host), "%s", host->endpoint.name);
	if (!vgpu_digest(&words, sizeof(words), digest))
		tool_die(EXIT_FAILURE, "out of memory");
	memcpy(uuid, digest, VGPU_UUID_SIZE);
}

static bool has_uuid(const json_t *device, const uint8_t uuid[VGPU_UUID_SIZE])
{
	uint8_t own[VGPU_UUID_SIZE];

	return !vgpu_uuid_parse(field_text(device, "uuid"), own) && !memcmp(own, uuid, sizeof(own));
}

static bool is_placeholder_of(const json_t *device, const struct vgpu_roster_host *host)
{
	uint8_t uuid[VGPU_UUID_SIZE];

	for (unsigned int entry = 0; entry < host->count; entry++) {
		make_uuid(host, entry, uuid);
		if (has_uuid(device, uuid))
			return true;
	}
	return false;
}

void places_find(struct places *places, const json_t *devices, const struct vgpu_roster_host *host)
{
	*places = (struct places){ 0 };
	for (size_t i = 0; i < json_array_size(devices) && places->count < host->count; i++)
		if (is_placeholder_of(json_array_get(devices, i), host))
			places->numbers[places->count++] =
				field_number(json_array_get(devices, i), "index");
}

static bool is_selected(const json_t *device, const struct vgpu_selector *selector)
{
	if (selector->kind == VGPU_SELECT_UUID)
		return has_uuid(device, selector->uuid);
	return selector->kind == VGPU_SELECT_ALL ||
	       field_number(device, "ordinal") == selector->ordinal;
}

static bool is_attached(const json_t *devices, const struct vgpu_roster_host *host,
			unsigned int entry)
{
	for (size_t i = 0; i < json_array_size(devices); i++) {
		const json_t *device = json_array_get(devices, i);

		if (!json_is_true(field(device, "placeholder")) &&
		    !strcasecmp(field_text(device, "host"), host->endpoint.name) &&
		    is_selected(device, &host->wishes[entry].selector))
			return true;
	}
	return false;
}

bool places_are_countable(const json_t *devices, const struct vgpu_roster_host *host)
{
	for (unsigned int entry = 0; entry < host->count; entry++)
		if (vgpu_wish_count(host, entry) == VGPU_COUNT_UNKNOWN &&
		    !is_attached(devices, host, entry))
			return false;
	return true;
}

int places_keep(struct module *module, const json_t *devices, const struct vgpu_roster_host *host,
		const struct node_settings *settings, struct vgpu_error *error)
{
	static const uint8_t nobody[VGPU_IDENTITY_SIZE];
	static const struct vgpu_key no_key;
	struct sockaddr_storage nowhere = { .ss_family = AF_INET };
	struct node_settings node = { .key = &no_key,
				      .endpoint = &host->endpoint,
				      .address = &nowhere,
				      .identity = nobody,
				      .link = VGPU_LINK_TLS,
				      .gpu_name = "(a placeholder, until its host answers)",
				      .mode = settings->mode,
				      .group = settings->group };

	((struct sockaddr_in *)&nowhere)->sin_port = htons(host->endpoint.port);
	for (unsigned int entry = 0; entry < host->count; entry++) {
		int number;

		if (is_attached(devices, host, entry))
			continue;
		make_uuid(host, entry, node.uuid);
		node.ordinal = (int)host->wishes[entry].selector.ordinal;
		number = module_attach(module, &node, error);
		if (number < 0 && number != -EEXIST)
			return -1;
	}
	return 0;
}
