// SPDX-License-Identifier: MIT
/* The library's handle, its settings and its counters. */
#include "compute/plan.h"

struct vgc *vgc_open(void)
{
	struct vgc *vgc = calloc(1, sizeof(*vgc));

	if (!vgc) {
		(void)fail_no_memory();
		return NULL;
	}
	vgc->use_cpu = true;
	if (devices_open(vgc)) {
		vgc_close(vgc);
		return NULL;
	}
	return vgc;
}

void vgc_close(struct vgc *vgc)
{
	if (!vgc)
		return;
	pending_clear(vgc);
	while (!LIST_EMPTY(&vgc->containers))
		data_destroy(LIST_FIRST(&vgc->containers));
	functions_destroy(vgc);
	programs_destroy(vgc);
	measures_destroy(vgc);
	devices_close(vgc);
	free(vgc->declarations);
	free(vgc);
}

int vgc_gpus(const struct vgc *vgc)
{
	return vgc ? vgc->gpus : fail_again();
}

int vgc_finish(struct vgc *vgc)
{
	if (!vgc)
		return fail_again();
	TRY(pending_run_all(vgc));
	for_each_gpu(gpu, vgc) {
		struct device *device = &vgc->devices[gpu];

		if (!device->lost)
			TRY(CU(device, cuStreamSynchronize, device->run));
	}
	return 0;
}

int vgc_set(struct vgc *vgc, enum vgc_setting setting, uint64_t value)
{
	if (!vgc)
		return fail_again();
	switch (setting) {
	case VGC_MEMORY_LIMIT:
		vgc->memory_limit = value;
		return 0;
	case VGC_CHUNK_ROWS:
		vgc->chunk_rows = value;
		return 0;
	case VGC_USE_CPU:
		vgc->use_cpu = value;
		return 0;
	}
	return fail(VGC_INVALID, "this release has no setting %d", setting);
}

int vgc_place(struct vgc *vgc, const double *weights, size_t count)
{
	if (!vgc)
		return fail_again();
	if (weights) {
		TRY(weights_check(weights, count, vgc->gpus + 1));
		memcpy(vgc->weights, weights, count * sizeof(*weights));
	}
	vgc->has_weights = weights;
	return 0;
}

int vgc_explain(struct vgc *vgc, FILE *stream)
{
	if (!vgc)
		return fail_again();
	vgc->explain = stream;
	return 0;
}

int vgc_progress(struct vgc *vgc, vgc_progress_function progress, void *user)
{
	if (!vgc)
		return fail_again();
	vgc->progress = progress;
	vgc->progress_user = user;
	return 0;
}

uint64_t vgc_count(const struct vgc *vgc, enum vgc_counter counter)
{
	uint64_t held = 0;

	if (!vgc || (size_t)counter >= ARRAY_SIZE(vgc->counters))
		return 0;
	if (counter != VGC_BYTES_HELD)
		return vgc->counters[counter];
	for_each_member(member, vgc)
		held += vgc->devices[member].used;
	return held;
}

size_t vgc_rows_done(const struct vgc *vgc, int device)
{
	return vgc && device >= 0 && device <= vgc->gpus ? vgc->rows_done[device] : 0;
}
