// SPDX-License-Identifier: MIT
/* A block's numbered barriers, which count whole warps, and barrier objects in shared memory. */
#include "decode.h"
#include "warp.h"

enum action {
	SYNC,
	ARRIVE,
	COUNT,
	ALL,
	ANY
};
enum {
	RESULT,
	NUMBER,
	THREADS,
	VOTE
};

static bool wait_at_barrier(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	ptx_split(warp, &warp->paths[0], mask);
	warp->paths[0].state = PTX_AT_BARRIER;
	return true;
}

static void resume(struct ptx_warp *warp, const struct ptx_barrier *barrier)
{
	for (struct ptx_path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
		enum action action = path->next[-1].arg;
		u32 *result = ptx_waiting_operand(warp, path, RESULT);
		bool holds = action == ALL ? barrier->votes == barrier->voters : barrier->votes;

		for_each_lane(lane, action >= COUNT ? path->lanes : 0)
			result[lane] = action == COUNT ? barrier->votes : -(u32)holds;
		path->state = PTX_RUNNABLE;
	}
	warp->barrier = -1;
}

static void release_if_complete(struct ptx_warp *warp, int number)
{
	struct ptx_block *block = warp->block;
	struct ptx_barrier *barrier = &block->barriers[number];

	if (barrier->arrived < (barrier->expected ?: block->live_warps))
		return;
	for (u32 i = 0; i < warp->run->warp_count; i++)
		if (block->warps[i].barrier == number)
			resume(&block->warps[i], barrier);
	*barrier = (struct ptx_barrier){ 0 };
}

/* @warp has ended, and no longer holds the others back. */
void ptx_release_barriers(struct ptx_warp *warp)
{
	for (int number = 0; number < PTX_BARRIERS; number++)
		if (warp->block->barriers[number].arrived)
			release_if_complete(warp, number);
}

static u32 first_value(const struct ptx_warp *warp, const struct ptx_path *path, unsigned int index)
{
	return ((const u32 *)ptx_waiting_operand(warp, path, index))[__builtin_ctz(path->lanes)];
}

/* No lane of @warp can run: they had better all be at one barrier. */
void ptx_arrive(struct ptx_warp *warp)
{
	const struct ptx_path *first = warp->paths, *end = first + warp->path_count;
	struct ptx_barrier *barrier;
	u32 number = 0;

	for (const struct ptx_path *path = first; path < end; path++) {
		warp->insn = path->next - 1;
		if (path->state != PTX_AT_BARRIER)
			ptx_fault(warp, __builtin_ctz(path->lanes), CUDA_ERROR_LAUNCH_FAILED,
				  "deadlock: lanes named in a member mask never arrive");
		number = first_value(warp, path, NUMBER);
		if (number >= PTX_BARRIERS || number != first_value(warp, first, NUMBER))
			ptx_fault(warp, __builtin_ctz(path->lanes), CUDA_ERROR_ILLEGAL_INSTRUCTION,
				  "a warp cannot wait at barrier %u", number);
	}
	barrier = &warp->block->barriers[number];
	barrier->expected = DIV_ROUND_UP((u64)first_value(warp, first, THREADS), PTX_LANES);
	barrier->arrived++;
	barrier->voters += __builtin_popcount(warp->live);
	for (const struct ptx_path *path = first; path < end; path++)
		if (path->next[-1].arg >= COUNT)
			barrier->votes += __builtin_popcount(
				ptx_true_lanes(ptx_waiting_operand(warp, path, VOTE)) &
				path->lanes);

	warp->barrier = (int)number;
	warp->turn_over = true;
	if (first->next[-1].arg == ARRIVE)
		resume(warp, barrier);
	release_if_complete(warp, (int)number);
}

static void decode_barrier(struct ptx_statement *statement)
{
	enum action action = ptx_require(statement, "sync arrive popc and or");
	bool reduces = action >= COUNT;
	const struct ptx_operand *sources = &statement->operands[reduces];
	unsigned int least = reduces ? 3 : 1;
	u32 operands[] = { PTX_ZERO, PTX_ZERO, PTX_ZERO, PTX_ZERO };

	ptx_ignore(statement, reduces ? "cta aligned red u32 pred" : "cta aligned");
	ptx_need_operands(statement, least, least + 1);
	operands[NUMBER] = ptx_source(statement, &sources[0], PTX_U32);
	if (statement->count > least)
		operands[THREADS] = ptx_source(statement, &sources[1], PTX_U32);
	if (reduces)
		operands[VOTE] =
			ptx_source(statement, &statement->operands[statement->count - 1], PTX_PRED);
	operands[RESULT] = reduces ? ptx_result(statement, &statement->operands[0], PTX_U32)
				   : ptx_temporary(statement, sizeof(u32));
	ptx_emit(statement, wait_at_barrier, operands, 1, ARRAY_SIZE(operands))->arg = action;
}

/* The layout of an mbarrier is ours to choose. A state that arrive returns is a copy of it. */
union mbarrier {
	struct {
		u64 pending : 21;
		u64 expected : 21;
		u64 phase : 22;
	};
	u64 bits;
};

enum object_action {
	INIT,
	OBJECT_ARRIVE,
	DROP,
	TEST,
	TEST_PARITY
};

static u64 act_on(union mbarrier *barrier, enum object_action action, u64 value)
{
	union mbarrier before = *barrier;

	if (action == TEST)
		return -(u64)((union mbarrier){ .bits = value }.phase != barrier->phase);
	if (action == TEST_PARITY)
		return -((barrier->phase ^ value) & 1);
	if (action == INIT) {
		*barrier = (union mbarrier){ .pending = value, .expected = value };
		return 0;
	}
	barrier->expected -= action == DROP ? value : 0;
	barrier->pending -= value;
	if (!barrier->pending) {
		barrier->pending = barrier->expected;
		barrier->phase++;
	}
	return before.bits;
}

static bool use_object(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	const void *values = ptx_operand(warp, insn, 2);
	char *host[PTX_LANES];

	ptx_translate(warp, insn, mask, sizeof(union mbarrier), true, host);
	for_each_lane(lane, mask)
		ptx_set_lane(ptx_operand(warp, insn, 0), insn->width, lane,
			     act_on((union mbarrier *)host[lane], insn->arg,
				    ptx_get_lane(values, insn->size, lane)));
	return false;
}

/* The signature has the result's type, or - for none, then the type of the value. */
static void decode_object(struct ptx_statement *statement)
{
	const struct ptx_opcode *row = statement->opcode;
	enum ptx_type value_type = row->signature[1] == 'w' ? PTX_B64 : PTX_U32;
	unsigned int results = row->signature[0] != '-';
	const struct ptx_operand *sources = &statement->operands[results];
	struct ptx_address address;
	struct ptx_insn *insn;
	u32 operands[3];

	ptx_ignore(statement, "b64 noComplete");
	ptx_take_ordering(statement);
	ptx_need_operands(statement, results + 1, results + 2);
	address = ptx_address(statement, &sources[0], ptx_take_space(statement));
	operands[2] = statement->count > results + 1
			      ? ptx_source(statement, &sources[1], value_type)
			      : ptx_immediate(statement, 1);
	operands[0] = results ? ptx_result(statement, &statement->operands[0],
					   row->signature[0] == 'w' ? PTX_B64 : PTX_PRED)
			      : ptx_temporary(statement, sizeof(u32));
	insn = ptx_emit_access(statement, use_object, &address, operands, 1, ARRAY_SIZE(operands));
	insn->arg = row->arg;
	insn->size = ptx_type_width(value_type);
	insn->polls = row->arg >= TEST;
}

PTX_SCALAR_OP(pending_count, u32, u64, ((union mbarrier){ .bits = a }).pending);

#define OBJECT(name, signature, action) PTX_ROW(name, 0, decode_object, NULL, signature, action)

const struct ptx_opcode ptx_barrier_opcodes[] = {
	PTX_CUSTOM("bar", decode_barrier),
	PTX_CUSTOM("barrier", decode_barrier),
	OBJECT("mbarrier.init", "-u", INIT),
	OBJECT("mbarrier.arrive", "wu", OBJECT_ARRIVE),
	OBJECT("mbarrier.arrive_drop", "wu", DROP),
	OBJECT("mbarrier.test_wait.parity", "pu", TEST_PARITY),
	OBJECT("mbarrier.test_wait", "pw", TEST),
	PTX_PLAIN("mbarrier.pending_count", PTX_TYPE(B64), pending_count, "ut"),
	PTX_CUSTOM("mbarrier.inval", ptx_decode_nothing),
	/* Copies are complete at once. Without .noinc, the arrival cancels its own increment. */
	OBJECT("cp.async.mbarrier.arrive.noinc", "-u", OBJECT_ARRIVE),
	PTX_CUSTOM("cp.async.mbarrier.arrive", ptx_decode_nothing),
	{ 0 },
};
