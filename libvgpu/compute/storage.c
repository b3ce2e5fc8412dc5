// SPDX-License-Identifier: MIT
/* A container's record, and its copy on the host. Nothing here runs pending work. */
#include "compute/data.h"

#define MAX_ELEMENTS ((size_t)1 << 56)

struct vgc_data *data_create(struct vgc *vgc, const char *type, size_t size, size_t rows,
			     size_t columns, bool is_matrix)
{
	struct vgc_data *data;
	struct type checked;

	if (vgc ? type_set(&checked, type, size) : fail_again())
		return NULL;
	if (columns > MAX_COLUMNS || size > MAX_ELEMENTS / MAX(columns, 1) / MAX(rows, 1)) {
		error_set(VGC_INVALID, "%zu x %zu elements of %s are too many for a container",
			  rows, columns, type);
		return NULL;
	}
	data = calloc(1, sizeof(*data) + (vgc->gpus + 1) * sizeof(*data->parts));
	if (!data) {
		(void)fail_no_memory();
		return NULL;
	}
	*data = (struct vgc_data){ .vgc = vgc,
				   .type = checked,
				   .rows = rows,
				   .columns = columns,
				   .row_bytes = columns * size,
				   .is_matrix = is_matrix,
				   .on_host = true };
	LIST_INSERT_HEAD(&vgc->containers, data, link);
	return data;
}

struct vgc_data *data_like(const struct vgc_data *model, size_t rows, size_t columns)
{
	return data_create(model->vgc, model->type.name, model->type.size, rows, columns,
			   model->is_matrix);
}

void data_drop_host(struct vgc_data *data)
{
	if (!data->wrapped)
		free(data->host);
	data->host = NULL;
}

void data_destroy(struct vgc_data *data)
{
	if (!data)
		return;
	for_each_member(member, data->vgc)
		data_drop_part(data, member);
	data_drop_host(data);
	LIST_REMOVE(data, link);
	free(data);
}

int data_allocate_host(struct vgc_data *data)
{
	if (!data->host)
		data->host = calloc(1, MAX(data_bytes(data), 1));
	if (!data->host)
		return fail(VGC_NO_MEMORY, "the host has no room for a container of %zu bytes",
			    data_bytes(data));
	return 0;
}

void data_written_on_host(struct vgc_data *data)
{
	for_each_member(member, data->vgc)
		data->parts[member].valid = (struct span){ 0 };
	data->on_host = true;
	data->spread = data->streamed = data->spoiled = false;
	data->unreported = 0;
}

void data_spoil(struct vgc_data *data)
{
	data_written_on_host(data);
	data->spoiled = true;
}

/* Once, as the call that ran the work would have. */
int data_report_failure(struct vgc_data *data)
{
	int status = data->unreported;

	data->unreported = 0;
	if (status)
		return fail(status, "the work that was to change a container failed in vgc_free()");
	return 0;
}

int data_check_intact(struct vgc_data *data)
{
	TRY(data_report_failure(data));
	if (data->spoiled)
		return fail(
			VGC_INVALID,
			"a container has no contents, since the work that was to fill it failed");
	return 0;
}

void data_adopt(struct vgc_data *data, char *memory)
{
	if (data->wrapped) {
		memcpy(data->host, memory, data_bytes(data));
		free(memory);
	} else {
		free(data->host);
		data->host = memory;
	}
	data_written_on_host(data);
}

void data_take(struct vgc_data *data, struct vgc_data *from)
{
	data_written_on_host(data);
	if (from->on_host) {
		data_adopt(data, from->host);
		from->host = NULL;
	}
	for_each_member(member, data->vgc) {
		data_drop_part(data, member);
		from->parts[member].weight = data->parts[member].weight;
		data->parts[member] = from->parts[member];
		from->parts[member] = (struct part){ 0 };
	}
	data->on_host = from->on_host;
	data->spread = from->spread;
}
