// SPDX-License-Identifier: MIT
/* What resident and streamed runs have in common. */
#include "compute/run.h"

void run_init(struct run *run, const struct job *job, const struct plan *plan)
{
	*run = (struct run){ .job = job,
			     .plan = plan,
			     .lock = PTHREAD_MUTEX_INITIALIZER,
			     .changed = PTHREAD_COND_INITIALIZER };
}

void run_destroy(struct run *run)
{
	const struct job *job = run->job;

	for (int i = 0; i < job->count; i++) {
		if (job->operands[i].reads)
			free(run->targets[i]);
		if (!run->copies[i])
			continue;
		for_each_member(member, job->vgc)
			data_destroy(run->copies[i][member]);
		free(run->copies[i]);
	}
	free(run->pieces);
	free(run->lanes);
	free(run->schedule);
}

struct vgc_data *run_container(const struct run *run, const struct operand *operand, int member)
{
	if (operand->role == ROLE_COMBINED)
		return run->copies[operand - run->job->operands][member];
	return operand->data;
}

/* Each member's copy starts as the identity, so the result does not depend on their number. */
static int make_copy(struct run *run, const struct operand *operand, int member)
{
	const struct vgc_data *data = operand->data;
	struct vgc_data ***copies = &run->copies[operand - run->job->operands], *copy;

	if (!*copies)
		*copies = calloc(data->vgc->gpus + 1, sizeof(**copies));
	if (!*copies)
		return fail_no_memory();
	(*copies)[member] = copy = data_like(data, data->rows, data->columns);
	TRY(copy ? data_allocate_host(copy) : VGC_NO_MEMORY);
	copy->busy++;
	for (size_t at = 0; at < data_bytes(copy); at += data->type.size)
		memcpy(copy->host + at, data->combine->identity.value.bytes, data->type.size);
	return 0;
}

static int stage_whole(struct vgc_data *data, int member, bool native)
{
	struct need needs[MAX_MEMBERS] = { 0 };

	if (data->on_host || member == data->vgc->gpus)
		TRY(data_fetch(data));
	needs[member].rows = needs[member].room = data_all(data);
	return native ? 0 : data_stage(data, needs, false);
}

int run_equip(struct run *run, int member)
{
	bool native = job_is_native(run->job, member);

	if (!native)
		TRY(program_load(run->job, member));
	for_each_operand(operand, run->job) {
		if (operand->role == ROLE_COMBINED)
			TRY(make_copy(run, operand, member));
		if (operand->role == ROLE_COMBINED || operand->role == ROLE_WHOLE)
			TRY(stage_whole(run_container(run, operand, member), member, native));
	}
	return 0;
}

int run_upload_whole(struct run *run, int member)
{
	for_each_operand(operand, run->job)
		if (operand->role == ROLE_COMBINED || operand->role == ROLE_WHOLE)
			TRY(data_upload(run_container(run, operand, member), member,
					data_all(operand->data)));
	return 0;
}

static int keep_piece(struct run *run, const struct piece *piece)
{
	if (run->piece_count == run->piece_room) {
		size_t room = 2 * run->piece_room + 8;
		struct piece *pieces = reallocarray(run->pieces, room, sizeof(*piece));

		if (!pieces)
			return fail_no_memory();
		run->pieces = pieces;
		run->piece_room = room;
	}
	run->pieces[run->piece_count++] = *piece;
	return 0;
}

static int report(struct run *run)
{
	struct vgc *vgc = run->job->vgc;
	double fraction = run->portion.start + run->portion.length * run->rows_done / run->rows_due;

	if (!vgc->progress || run->stopped || !vgc->progress(MIN(fraction, 1), vgc->progress_user))
		return 0;
	run->stopped = true;
	return fail(VGC_CANCELLED, "%s was cancelled by its progress callback", run->job->name);
}

int run_record(struct run *run, const struct piece *piece)
{
	struct vgc *vgc = run->job->vgc;
	int status;

	pthread_mutex_lock(&run->lock);
	vgc->counters[VGC_CHUNKS]++;
	vgc->rows_done[piece->member] += span_length(piece->rows);
	run->rows_done += span_length(piece->rows);
	status = (run->totals_only ? keep_piece(run, piece) : 0) ?: report(run);
	pthread_mutex_unlock(&run->lock);
	return status;
}

int run_stop_on(struct run *run, int status)
{
	pthread_mutex_lock(&run->lock);
	if (status)
		run->stopped = true;
	pthread_cond_broadcast(&run->changed);
	pthread_mutex_unlock(&run->lock);
	return status;
}
