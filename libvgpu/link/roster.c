// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "link/roster.h"
#include "link/socket.h"
#include "link/text.h"

#define DEFAULT_TIMEOUT_SECONDS 10
#define MAX_TIMEOUT_SECONDS 600

static int read_timeout(struct vgpu_roster *roster, struct vgpu_error *error)
{
	const char *text = vgpu_variable("VGPU_CONNECT_TIMEOUT");
	uint32_t seconds = DEFAULT_TIMEOUT_SECONDS;

	if (text && (vgpu_number_parse(text, MAX_TIMEOUT_SECONDS, &seconds) || !seconds))
		return vgpu_fail(
			error,
			"VGPU_CONNECT_TIMEOUT is \"%.100s\"; give whole seconds, from 1 to %d",
			text, MAX_TIMEOUT_SECONDS);
	roster->timeout_ns = seconds * NSEC_PER_SEC;
	return 0;
}

static int add_wish(struct vgpu_roster *roster, const struct vgpu_target *target,
		    enum vgpu_link_kind link, struct vgpu_attachment *attachment,
		    struct vgpu_error *error)
{
	struct vgpu_roster_host *end = roster->hosts + roster->host_count;
	struct vgpu_roster_host *host = roster->hosts;
	bool is_away = attachment && vgpu_is_placeholder(attachment->identity);

	while (host < end &&
	       (host->is_away != is_away || host->endpoint.port != target->endpoint.port ||
		strcasecmp(host->endpoint.host, target->endpoint.host)))
		host++;
	if (host == end) {
		if (roster->host_count == VGPU_MAX_HOSTS)
			return vgpu_fail(error, "a process can use at most %d hosts; name fewer",
					 VGPU_MAX_HOSTS);
		roster->host_count++;
		host->endpoint = target->endpoint;
		host->link = link;
		host->is_away = is_away;
		host->falls_back = true;
	}
	if (host->count == VGPU_MAX_HOST_GPUS)
		return vgpu_fail(error, "%s is named over %d times; name fewer GPUs, or \"all\"",
				 host->endpoint.name, VGPU_MAX_HOST_GPUS);

	/* A host has one connection, and TLS is the one link that every attachment allows. */
	if (host->link != link)
		host->link = VGPU_LINK_TLS;
	host->falls_back &= attachment && attachment->falls_back;
	host->wishes[host->count++] =
		(struct vgpu_wish){ target->selector, attachment, roster->wish_count++ };
	return 0;
}

static int add_targets(struct vgpu_roster *roster, const char *targets, enum vgpu_link_kind link,
		       struct vgpu_error *error)
{
	struct vgpu_target target;
	int found;

	while ((found = vgpu_target_next(&targets, &target, error)) > 0)
		if (add_wish(roster, &target, link, NULL, error))
			return -1;
	if (!found && !roster->host_count)
		return vgpu_fail(error, "the list of GPUs is empty; write HOST[:PORT]:GPU");
	return found;
}

static int add_nodes(struct vgpu_roster *roster, struct vgpu_error *error)
{
	roster->attachment_count = vgpu_attachments_open(roster->attachments, VGPU_MAX_GPUS, error);

	for (unsigned int i = 0; i < roster->attachment_count; i++) {
		struct vgpu_attachment *attachment = &roster->attachments[i];
		struct vgpu_target target = { .selector.kind = VGPU_SELECT_UUID };
		struct vgpu_endpoint named;

		/* Connect to the address fixed at attach, and speak of it by the name given then.
		 */
		vgpu_address_to_endpoint(&attachment->address, &target.endpoint);
		vgpu_endpoint_set(&named, attachment->host, target.endpoint.port);
		memcpy(target.endpoint.name, named.name, sizeof(named.name));
		if (vgpu_is_placeholder(attachment->identity))
			target.endpoint = named;
		memcpy(target.selector.uuid, attachment->uuid, VGPU_UUID_SIZE);
		if (add_wish(roster, &target, attachment->link, attachment, error))
			return -1;
	}
	return roster->attachment_count ? 0 : -1;
}

static int fill(struct vgpu_roster *roster, const char *targets, const char *key_path,
		enum vgpu_link_kind link, struct vgpu_error *error)
{
	if (read_timeout(roster, error))
		return -1;
	if (!targets)
		return add_nodes(roster, error);
	if (add_targets(roster, targets, link, error))
		return -1;
	roster->key_path = key_path;
	return key_path ? vgpu_key_load(key_path, &roster->key, error) : 0;
}

struct vgpu_roster *vgpu_roster_create(const char *targets, const char *key_path,
				       enum vgpu_link_kind link, struct vgpu_error *error)
{
	struct vgpu_roster *roster = calloc(1, sizeof(*roster));

	if (!roster) {
		vgpu_fail(error, "out of memory");
		return NULL;
	}
	if (fill(roster, targets, key_path, link, error)) {
		vgpu_roster_destroy(roster);
		return NULL;
	}
	return roster;
}

void vgpu_roster_destroy(struct vgpu_roster *roster)
{
	for (unsigned int i = 0; i < roster->attachment_count; i++)
		vgpu_attachment_close(&roster->attachments[i]);
	explicit_bzero(&roster->key, sizeof(roster->key));
	free(roster);
}

int vgpu_wish_count(const struct vgpu_roster_host *host, unsigned int entry)
{
	const struct vgpu_selector *wanted = &host->wishes[entry].selector;
	int count = wanted->kind == VGPU_SELECT_ALL ? VGPU_COUNT_UNKNOWN : 1;

	for (unsigned int i = 0; i < entry; i++) {
		const struct vgpu_selector *earlier = &host->wishes[i].selector;

		if (earlier->kind == VGPU_SELECT_ALL || !memcmp(earlier, wanted, sizeof(*wanted)))
			return 0;
		/* An ordinal and a UUID may mean one GPU. */
		if (earlier->kind != wanted->kind)
			count = VGPU_COUNT_UNKNOWN;
	}
	return count;
}

int vgpu_roster_link(const char *text, enum vgpu_link_kind *link, struct vgpu_error *error)
{
	if (vgpu_link_parse(text, link, error))
		return -1;
	if (*link == VGPU_LINK_RDMA)
		return vgpu_fail(
			error,
			"the rdma link runs through the kernel module; use \"vgpuctl attach --link rdma\", or choose tls or tcp");
	if (*link == VGPU_LINK_AUTO)
		*link = VGPU_LINK_TLS;
	return 0;
}
