// SPDX-License-Identifier: MIT
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "link/rdma.h"
#include "link/text.h"
#include "tools/vgpud/report.h"

static json_t *uuid_json(const struct worker_gpu *gpu)
{
	char text[VGPU_UUID_TEXT_SIZE];

	return json_string(vgpu_uuid_format(gpu->uuid, text));
}

static json_t *gpus_json(const struct host *host, uint64_t granted)
{
	json_t *list = json_array();

	for (unsigned int i = 0; i < host->gpu_count; i++) {
		const struct worker_gpu *gpu = &host->gpus[i];

		if (granted & 1ULL << i)
			json_array_append_new(list,
					      json_pack("{si so ss% sI}", "ordinal", i, "uuid",
							uuid_json(gpu), "name", gpu->name,
							strnlen(gpu->name, sizeof(gpu->name)),
							"memory", (json_int_t)gpu->memory));
	}
	return list;
}

static json_t *usage_json(const struct vgpu_usage *usage)
{
	json_t *object = json_object();

	json_object_set_new(object, "calls", json_integer(usage->calls));
	json_object_set_new(object, "batches", json_integer(usage->batches));
	json_object_set_new(object, "round_trips", json_integer(usage->round_trips));
	json_object_set_new(object, "stream_bytes", json_integer(usage->stream_bytes));
	json_object_set_new(object, "window_bytes", json_integer(usage->window_bytes));
	json_object_set_new(object, "device_memory", json_integer(usage->device_memory));
	return object;
}

static json_t *client_json(const struct host *host, const struct client *client, uint64_t granted)
{
	json_int_t seconds = (vgpu_now_ns() - client->started) / NSEC_PER_SEC;
	json_t *gpus = json_array();

	for (unsigned int i = 0; i < host->gpu_count; i++)
		if (client->gpus & granted & 1ULL << i)
			json_array_append_new(gpus, uuid_json(&host->gpus[i]));
	return json_pack("{ss sI si ss sI so so}", "peer", client->peer.name, "pid",
			 (json_int_t)client->pid, "worker_pid", client->child, "link",
			 vgpu_link_name(client->link), "seconds", seconds, "gpus", gpus, "usage",
			 usage_json(&client->page->usage));
}

/* The asker sees only the clients of GPUs that it may use itself. */
static void add_status(json_t *report, const struct clients *clients, uint64_t granted)
{
	struct vgpu_usage sum = { 0 };
	json_t *list = json_array();
	json_t *totals;

	usage_add(&sum, &clients->ended);
	for (unsigned int i = 0; i < clients->count; i++) {
		const struct client *client = &clients->list[i];

		if (!client->page)
			continue;
		usage_add(&sum, &client->page->usage);
		if (client->gpus & granted)
			json_array_append_new(list, client_json(clients->host, client, granted));
	}
	totals = json_pack("{sI}", "clients", (json_int_t)clients->served);
	json_object_update_new(totals, usage_json(&sum));
	json_object_set_new(report, "clients", list);
	json_object_set_new(report, "totals", totals);
}

static void add_rdma(json_t *report, int fd)
{
	struct sockaddr_storage local;
	struct vgpu_error error;

	if (!session_local_address(fd, &local, &error) &&
	    !vgpu_rdma_check_local((struct sockaddr *)&local, &error))
		json_object_set_new(
			report, "rdma",
			json_pack("{si si}", "port_min", RDMA_PORT_MIN, "port_max", RDMA_PORT_MAX));
}

static int send_text(const struct ticket *ticket, char *text)
{
	uint64_t deadline = vgpu_now_ns() + SETUP_SECONDS * NSEC_PER_SEC;
	uint32_t length = htole32(strlen(text));
	struct iovec parts[] = { { &length, sizeof(length) }, { text, strlen(text) } };
	struct vgpu_link *tls;
	int result;

	if (vgpu_tls_create(ticket->fd, true, ticket->psk, deadline, &tls))
		return -1;
	result = tls->ops->send(tls, parts, ARRAY_SIZE(parts));
	tls->ops->destroy(tls);
	return result ? -1 : 0;
}

int report_send(const struct clients *clients, const struct ticket *ticket)
{
	json_t *report = json_pack("{ss so}", "version", VGPU_VERSION, "gpus",
				   gpus_json(clients->host, ticket->gpus));
	char *text;
	int result;

	if (ticket->purpose == VGPU_PURPOSE_STATUS)
		add_status(report, clients, ticket->gpus);
	else
		add_rdma(report, ticket->fd);

	text = json_dumps(report, JSON_COMPACT);
	result = text ? send_text(ticket, text) : -1;
	free(text);
	json_decref(report);
	return result;
}
