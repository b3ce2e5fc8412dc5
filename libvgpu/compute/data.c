// SPDX-License-Identifier: MIT
/* The calls on containers, which first run the pending work that they depend on. */
#include "compute/job.h"

struct vgc_data *vgc_vector(struct vgc *vgc, const char *type, size_t size, size_t count)
{
	return data_create(vgc, type, size, count, 1, false);
}

struct vgc_data *vgc_matrix(struct vgc *vgc, const char *type, size_t size, size_t rows,
			    size_t columns)
{
	return data_create(vgc, type, size, rows, columns, true);
}

static struct vgc_data *as_indices(struct vgc_data *data)
{
	if (data) {
		data->is_index = true;
		data->row_bytes = 0;
	}
	return data;
}

struct vgc_data *vgc_index_vector(struct vgc *vgc, size_t count)
{
	return as_indices(vgc_vector(vgc, VGC_TYPE(size_t), count));
}

struct vgc_data *vgc_index_matrix(struct vgc *vgc, size_t rows, size_t columns)
{
	return as_indices(vgc_matrix(vgc, "vgc_index", 2 * sizeof(size_t), rows, columns));
}

void vgc_free(struct vgc_data *data)
{
	struct vgc *vgc;

	if (!data)
		return;
	vgc = data->vgc;
	functions_unbind(data);
	pending_discard(data);
	/* The caller may free its memory next. */
	if (data->wrapped)
		pending_run_users(data);
	data->freed = true;
	pending_sweep(vgc);
}

static int check_stored(const struct vgc_data *data)
{
	if (!data)
		return fail_again();
	if (data->is_index)
		return fail(VGC_INVALID, "an index container has no elements in memory; map it");
	return 0;
}

const void *vgc_read(struct vgc_data *data)
{
	if (check_stored(data) || pending_run_writer(data, true) || data_check_intact(data) ||
	    data_fetch(data))
		return NULL;
	return data->host;
}

void *vgc_write(struct vgc_data *data)
{
	if (check_stored(data) || pending_run_writer(data, true) || pending_run_readers(data) ||
	    data_report_failure(data) || data_fetch(data))
		return NULL;
	data_written_on_host(data);
	return data->host;
}

int vgc_wrap(struct vgc_data *data, void *memory)
{
	TRY(check_stored(data));
	if (!memory)
		return fail(VGC_INVALID, "the memory to wrap is NULL");
	TRY(pending_prepare_overwrite(data));
	if (memory != data->host) {
		data_drop_host(data);
		data->host = memory;
		data->wrapped = true;
	}
	data_written_on_host(data);
	return 0;
}

/* Work that was asked for earlier keeps the distribution that it was asked with. */
static int distribute(struct vgc_data *data, enum distribution distribution)
{
	if (!data)
		return fail_again();
	TRY(pending_run_writer(data, false));
	TRY(pending_run_readers(data));
	data->distribution = distribution;
	data->combine = NULL;
	return 0;
}

int vgc_automatic(struct vgc_data *data)
{
	return distribute(data, DISTRIBUTION_AUTOMATIC);
}

int vgc_single(struct vgc_data *data, int gpu)
{
	if (!data)
		return fail_again();
	if (gpu < 0 || gpu >= data->vgc->gpus)
		return fail(VGC_INVALID, "there is no GPU %d; the last is %d", gpu,
			    data->vgc->gpus - 1);
	TRY(distribute(data, DISTRIBUTION_BLOCK));
	for_each_gpu(other, data->vgc)
		data->parts[other].weight = other == gpu;
	return 0;
}

int vgc_block(struct vgc_data *data, const double *weights, size_t count)
{
	if (!data || !weights)
		return distribute(data, DISTRIBUTION_EVEN);
	TRY(weights_check(weights, count, data->vgc->gpus));
	TRY(distribute(data, DISTRIBUTION_BLOCK));
	for_each_gpu(gpu, data->vgc)
		data->parts[gpu].weight = weights[gpu];
	return 0;
}

int vgc_copy(struct vgc_data *data, struct vgc_function *combine)
{
	if (data && combine)
		TRY(operator_check(combine, data));
	TRY(distribute(data, DISTRIBUTION_COPY));
	data->combine = combine;
	return 0;
}

int vgc_overlap(struct vgc_data *data, size_t halo, const void *neutral)
{
	TRY(check_stored(data));
	TRY(halo_check(data, halo));
	if (neutral)
		TRY(value_set(&data->neutral, &data->type, neutral));
	data->has_overlap = true;
	data->has_neutral = neutral;
	data->halo = halo;
	return 0;
}
