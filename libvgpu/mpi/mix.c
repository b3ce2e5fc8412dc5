// SPDX-License-Identifier: MIT
/*
 * Puts and gets, by both paths at once. The IPC lane takes steps from the start of the blocks and
 * the staged lane from their end, either up to a fixed split or, dynamically, whenever it is free.
 *
 * A kernel needs all its input on the device side, and leaves its result there. So in a reduction
 * the leader relays between the sides, step by step behind or ahead of the members.
 */
#include <sched.h>

#include "mpi/round.h"
#include "mpi/settings.h"

#define STEPS 16
/* A shorter copy costs more to issue than it gains. */
#define MIN_STEP_NS (50 * NSEC_PER_USEC)
#define SPIN_NS (100 * NSEC_PER_USEC)

enum direction {
	PUT,
	GET
};

struct flow {
	struct round *round;
	struct workspace *workspace;
	enum direction direction;
	bool is_dynamic;
	size_t front, back; /* what lies between is given to no path yet */
	size_t split;	    /* unless dynamic */
	size_t ipc_step, staged_step;
	uint64_t idle_since;
};

/* Where this rank has the bytes of @slot, or NULL if it does not move them. */
static char *block_of(const struct round *round, enum direction direction, int slot)
{
	const struct pattern *pattern = round->pattern;
	const struct job *job = round->job;
	struct route route = slot_route(round, slot);
	int rank = round->team->rank;
	bool stays = job->in_place && !pattern->reduces && route.from == rank;

	if (direction == PUT) {
		if (route.from != rank || (stays && route.to == rank))
			return NULL;
		return (char *)job->send + pattern->scatters * route.to * job->block +
		       round->offset;
	}
	if ((route.to != rank && route.to != EVERYONE) || stays ||
	    (pattern->reduces && slot >= round->results))
		return NULL;
	return job->receive + pattern->gathers * route.from * job->block + round->offset;
}

static void move(const struct flow *flow, struct lane *lane, int slot, size_t start, size_t end)
{
	const struct round *round = flow->round;
	bool by_ipc = lane == &flow->workspace->ipc;
	char *block = block_of(round, flow->direction, slot), *place;

	end = MIN(end, round->length);
	if (!block || start >= end)
		return;
	place = (by_ipc ? flow->workspace->device : flow->workspace->host) + slot * round->stride +
		start;
	if (flow->direction == PUT)
		lane_copy(lane, place, block + start, end - start);
	else
		lane_copy(lane, block + start, place, end - start);
	counters[by_ipc ? COUNT_IPC_BYTES : COUNT_STAGED_BYTES] += end - start;
}

static void move_all(const struct flow *flow, struct lane *lane, size_t start, size_t end)
{
	for (int slot = 0; slot < flow->round->slots; slot++)
		move(flow, lane, slot, start, end);
}

/* The leader's copy of a part of one member's slots from one side to the other. */
static void relay(const struct flow *flow, int member, size_t start, size_t end)
{
	const struct round *round = flow->round;
	struct workspace *workspace = flow->workspace;

	for (int i = 0; i < round->results; i++) {
		size_t at = (member * round->results + i) * round->stride + start;

		if (flow->direction == PUT)
			lane_copy(&workspace->relay, workspace->device + at, workspace->host + at,
				  end - start);
		else
			lane_copy(&workspace->relay, workspace->host + at, workspace->device + at,
				  end - start);
	}
}

/* Returns at once after progress. Otherwise it sleeps for a small part of the wait so far. */
static void pause_unless(struct flow *flow, bool progressed)
{
	uint64_t now = vgpu_now_ns();
	struct timespec nap = vgpu_timespec((now - flow->idle_since) / 8);

	if (progressed)
		flow->idle_since = now;
	else if (now - flow->idle_since < SPIN_NS)
		sched_yield();
	else
		nanosleep(&nap, NULL);
}

static size_t fixed_split(const struct round *round, int percent)
{
	return ALIGN_UP(round->stride * (100 - percent) / 100, VECTOR_SIZE);
}

static size_t step_size(double bytes, double ns_per_byte)
{
	size_t size = MIN(MAX(bytes, MIN_STEP_NS / ns_per_byte), WORKSPACE_MAX_SIZE);

	return ALIGN_UP(size + 1, VECTOR_SIZE);
}

/* The part of a block that the staged path moves while IPC moves the rest. */
static double staged_share(const struct round *round)
{
	const struct speeds *speeds = &round->team->speeds;

	return speeds->ipc / (speeds->ipc + speeds->staged);
}

static bool is_worth_dividing(const struct round *round)
{
	return round->stride * staged_share(round) * round->team->speeds.ipc >= MIN_STEP_NS;
}

static struct flow flow_begin(struct round *round, enum direction direction, bool is_dynamic,
			      size_t split)
{
	const struct speeds *speeds = &round->team->speeds;
	struct flow flow = { .round = round,
			     .workspace = &round->team->workspace,
			     .direction = direction,
			     .is_dynamic = is_dynamic,
			     .back = round->stride,
			     .split = split,
			     .idle_since = vgpu_now_ns() };

	if (is_dynamic) {
		/* The shortest steps take the same time on both paths. */
		flow.ipc_step = step_size((double)round->stride / STEPS, speeds->ipc);
		flow.staged_step =
			step_size(flow.ipc_step * speeds->ipc / speeds->staged, speeds->staged);
	} else if (round->team->can_stage) {
		flow.staged_step =
			step_size((double)(round->stride - split) / STEPS, speeds->staged);
	}
	return flow;
}

/* IPC takes half of its share of what is left, so it keeps busy even if this thread runs late. */
static size_t dynamic_ipc_step(const struct flow *flow)
{
	size_t left = flow->back - flow->front, half = left * (1 - staged_share(flow->round)) / 2;

	return MIN(left, MAX(flow->ipc_step, ALIGN_DOWN(half, VECTOR_SIZE)));
}

static bool step_by_ipc(struct flow *flow)
{
	size_t size = flow->is_dynamic ? dynamic_ipc_step(flow) : flow->split - flow->front;
	struct lane *lane = &flow->workspace->ipc;

	if (!size || !lane_is_free(lane))
		return false;
	move_all(flow, lane, flow->front, flow->front + size);
	lane_end_step(lane, size);
	flow->front += size;
	return true;
}

static bool is_relayed_put(const struct flow *flow)
{
	return flow->direction == PUT && flow->round->pattern->reduces;
}

/* A free staged path gets a step only if IPC would not be done with everything sooner. */
static bool staging_pays(const struct flow *flow, size_t size)
{
	const struct speeds *speeds = &flow->round->team->speeds;
	const struct workspace *workspace = flow->workspace;
	double queue = workspace->staged.pending + size;

	/* The leader's upload comes after this, and members take turns at it. */
	if (is_relayed_put(flow))
		queue = size + MAX(queue, (double)(workspace->progress->backlog + size) /
						  flow->round->team->group->size);
	return queue * speeds->staged <=
	       (workspace->ipc.pending + flow->back - flow->front - size) * speeds->ipc;
}

static bool step_by_staging(struct flow *flow)
{
	struct progress *progress = flow->workspace->progress;
	struct lane *lane = &flow->workspace->staged;
	size_t limit = flow->is_dynamic ? flow->front : flow->split, size;

	if (flow->direction == GET)
		limit = MAX(limit, flow->round->stride - progress->offered);
	size = MIN(flow->staged_step, flow->back - limit);
	if (!size || !lane_is_free(lane) || (flow->is_dynamic && !staging_pays(flow, size)))
		return false;
	if (is_relayed_put(flow))
		progress->backlog += size;
	move_all(flow, lane, flow->back - size, flow->back);
	lane_end_step(lane, size);
	flow->back -= size;
	return true;
}

/* Until the members report, the leader keeps in team->splits how far it has uploaded for each. */
static bool relay_puts(const struct flow *flow)
{
	const struct round *round = flow->round;
	struct workspace *workspace = flow->workspace;
	int *splits = round->team->splits;
	size_t size = 0;

	workspace->progress->backlog -= lane_collect(&workspace->relay);
	if (!lane_is_free(&workspace->relay))
		return false;
	for (int member = 0; member < round->team->group->size; member++) {
		size_t landed = round->stride - workspace->progress->landed[member];

		relay(flow, member, landed, splits[member]);
		size += splits[member] - landed;
		splits[member] = landed;
	}
	if (size)
		lane_end_step(&workspace->relay, size);
	return size;
}

/* Returns whether the leader has more of its offer to make. */
static bool relay_result(const struct flow *flow)
{
	const struct round *round = flow->round;
	struct progress *progress = flow->workspace->progress;
	struct lane *lane = &flow->workspace->relay;
	size_t done = lane_collect(lane), end, size;

	progress->error = lane->error;
	progress->offered += done;
	end = round->stride - progress->offered - lane->pending;
	size = MIN(flow->staged_step, end - round->verdict.offer_split);
	if (size && lane_is_free(lane)) {
		relay(flow, 0, end - size, end);
		lane_end_step(lane, size);
	}
	return lane->pending;
}

static void run_steps(struct flow *flow)
{
	const struct round *round = flow->round;
	struct workspace *workspace = flow->workspace;
	bool relays = round->pattern->reduces && !round->team->member, offers = false;

	do {
		size_t landed = lane_collect(&workspace->staged);
		bool progressed = lane_collect(&workspace->ipc) + landed;

		if (is_relayed_put(flow))
			workspace->progress->landed[round->team->member] += landed;
		if (relays && flow->direction == PUT)
			progressed |= relay_puts(flow);
		else if (relays)
			offers = relay_result(flow);
		progressed |= step_by_ipc(flow);
		progressed |= step_by_staging(flow);
		pause_unless(flow, progressed);
	} while (flow->front < flow->back || offers ||
		 (is_relayed_put(flow) && workspace->staged.pending));
}

static CUresult flow_end(const struct flow *flow)
{
	CUresult ipc, staged;

	lane_flush(&flow->workspace->staged);
	ipc = lane_finish(&flow->workspace->ipc);
	staged = lane_finish(&flow->workspace->staged);
	return ipc ?: staged;
}

static CUresult gather_reports(struct flow *flow, CUresult error)
{
	const struct round *round = flow->round;
	const struct team *team = round->team;
	bool relays = round->pattern->reduces && team->can_stage;
	int report = error ? -(int)error : (int)flow->front, done = 0;
	MPI_Request request;

	PMPI_Igather(&report, 1, MPI_INT, team->reports, 1, MPI_INT, 0, team->members, &request);
	while (!team->member && relays && round->mix && !done) {
		pause_unless(flow, relay_puts(flow));
		PMPI_Test(&request, &done, MPI_STATUS_IGNORE);
	}
	PMPI_Wait(&request, MPI_STATUS_IGNORE);
	if (team->member)
		return error;

	for (int member = 0; member < team->group->size; member++) {
		int split = team->reports[member];

		if (split < 0)
			error = -split;
		else if (relays)
			relay(flow, member, split, team->splits[member]);
		team->splits[member] = split;
		if (relays)
			flow->workspace->progress->landed[member] = 0;
	}
	flow->workspace->progress->backlog = 0;
	flow->workspace->progress->offered = 0;
	flow->workspace->progress->error = 0;
	return error;
}

static bool moves_anything(const struct round *round, enum direction direction)
{
	for (int slot = 0; slot < round->slots; slot++)
		if (block_of(round, direction, slot))
			return true;
	return false;
}

CUresult round_put(struct round *round)
{
	const struct team *team = round->team;
	bool is_dynamic =
		round->mix == MIX_DYNAMIC && is_worth_dividing(round) && moves_anything(round, PUT);
	struct flow flow =
		flow_begin(round, PUT, is_dynamic, fixed_split(round, MAX(round->mix, 0)));

	for (int member = 0; member < team->group->size; member++)
		team->splits[member] = round->stride;
	if (is_dynamic ||
	    (round->pattern->reduces && team->can_stage && flow.split < round->stride)) {
		run_steps(&flow);
	} else {
		move_all(&flow, &flow.workspace->ipc, 0, flow.split);
		move_all(&flow, &flow.workspace->staged, flow.split, round->stride);
		flow.front = flow.split;
	}
	return gather_reports(&flow, flow_end(&flow));
}

void round_plan_offer(struct round *round)
{
	struct verdict *verdict = &round->verdict;

	if (round->mix != MIX_DYNAMIC) {
		verdict->offer_split = fixed_split(round, round->mix);
	} else if (is_worth_dividing(round)) {
		/* The members' staged paths start a step late. */
		size_t size = round->stride * staged_share(round) * (STEPS - 1) / STEPS;

		verdict->offer_split -= ALIGN_DOWN(size, VECTOR_SIZE);
		verdict->is_dynamic = true;
	}
}

CUresult round_get(struct round *round)
{
	const struct verdict *verdict = &round->verdict;
	struct flow flow = flow_begin(round, GET, verdict->is_dynamic, verdict->offer_split);
	struct workspace *workspace = flow.workspace;
	bool has_offer = flow.split < round->stride;
	CUresult result;

	if (!has_offer) {
		for (int slot = 0; slot < round->slots; slot++) {
			move(&flow, &workspace->ipc, slot, 0, slot_split(round, slot));
			move(&flow, &workspace->staged, slot, slot_split(round, slot),
			     round->stride);
		}
		return flow_end(&flow);
	}
	if (round->team->member && !moves_anything(round, GET))
		return CUDA_SUCCESS;
	run_steps(&flow);
	result = flow_end(&flow);
	lane_finish(&workspace->relay);
	return result ?: (CUresult)workspace->progress->error;
}
