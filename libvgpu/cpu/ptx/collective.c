// SPDX-License-Identifier: MIT
/*
 * Operations among the lanes of a warp. The third source names each lane's fellow members, who may
 * arrive by different instructions and in different frames.
 */
#include "decode.h"
#include "warp.h"

#define IN_RANGE 0x80000000U

enum shuffle {
	UP,
	DOWN,
	BUTTERFLY,
	INDEX
};
enum reduction {
	ADD,
	LEAST,
	MOST,
	AND,
	OR,
	XOR
};
#define SIGNED 0x100

static void evaluate(const struct ptx_insn *insn, void *result, const void *a, const void *b,
		     const u32 *members, u32 present, u32 mask)
{
	union ptx_array values;

	insn->compute(&values, a, b, members, insn, present);
	ptx_blend(result, &values, insn->width, mask);
}

/* The waiting lanes that name exactly @members. */
static u32 waiting_for(const struct ptx_warp *warp, const struct ptx_path *path, u32 members)
{
	const u32 *named;
	u32 lanes = 0;

	if (path->state != PTX_AT_COLLECTIVE)
		return 0;
	named = ptx_waiting_operand(warp, path, 3);
	for_each_lane(lane, path->lanes)
		lanes |= (u32)(named[lane] == members) << lane;
	return lanes;
}

static void release(struct ptx_warp *warp, u32 present)
{
	union ptx_array a = { 0 }, b = { 0 }, named = { 0 };
	struct ptx_path *end = warp->paths + warp->path_count;

	for (struct ptx_path *path = warp->paths; path < end; path++) {
		u32 lanes = path->lanes & present;

		if (lanes) {
			ptx_blend(&a, ptx_waiting_operand(warp, path, 1), path->next[-1].size,
				  lanes);
			ptx_blend(&b, ptx_waiting_operand(warp, path, 2), sizeof(u32), lanes);
			ptx_blend(&named, ptx_waiting_operand(warp, path, 3), sizeof(u32), lanes);
		}
	}
	for (struct ptx_path *path = warp->paths; path < end; path++) {
		u32 lanes = path->lanes & present;

		if (lanes) {
			evaluate(path->next - 1, ptx_waiting_operand(warp, path, 0), &a, &b,
				 named.narrow, present, lanes);
			ptx_split(warp, path, lanes);
			path->state = PTX_RUNNABLE;
		}
	}
}

void ptx_release_collectives(struct ptx_warp *warp)
{
	u32 tried = 0;

	for (unsigned int i = 0; i < warp->path_count; i++) {
		const struct ptx_path *path = &warp->paths[i];

		while (path->state == PTX_AT_COLLECTIVE && path->lanes & ~tried) {
			const u32 *named = ptx_waiting_operand(warp, path, 3);
			u32 members = named[__builtin_ctz(path->lanes & ~tried)], present = 0;

			for (unsigned int j = 0; j < warp->path_count; j++)
				present |= waiting_for(warp, &warp->paths[j], members);
			tried |= present;
			if (!(members & warp->live & ~present))
				release(warp, present);
		}
	}
}

static PTX_VECTOR u32 all_members(const u32 *members, u32 mask)
{
	u32 lanes = 0;

	for_all_lanes(lane)
		lanes |= members[lane] & -(u32)((mask & ptx_lane_bit[lane]) != 0);
	return lanes;
}

bool ptx_collect(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	const u32 *members = ptx_operand(warp, insn, 3);

	if (!(all_members(members, mask) & warp->live & ~mask)) {
		evaluate(insn, ptx_operand(warp, insn, 0), ptx_operand(warp, insn, 1),
			 ptx_operand(warp, insn, 2), members, mask, mask);
		return false;
	}
	ptx_split(warp, &warp->paths[0], mask);
	warp->paths[0].state = PTX_AT_COLLECTIVE;
	ptx_release_collectives(warp);
	return true;
}

/* The lane that @lane reads, with IN_RANGE, or else itself. */
static inline u32 shuffle_source(s32 lane, u32 b, u32 c, enum shuffle mode)
{
	s32 step = b & 31, segment = c >> 8 & 31, bound = (lane & segment) | (c & 31 & ~segment);
	s32 source = mode == UP		 ? lane - step
		     : mode == DOWN	 ? lane + step
		     : mode == BUTTERFLY ? lane ^ step
					 : (lane & segment) | (step & ~segment);

	return (mode == UP ? source >= bound : source <= bound) ? source | IN_RANGE : (u32)lane;
}

static u32 equal_lanes(const void *values, unsigned int width, u32 lane, u32 members)
{
	u32 lanes = 0;

	for_each_lane(other, members)
		if (ptx_get_lane(values, width, other) == ptx_get_lane(values, width, lane))
			lanes |= 1U << other;
	return lanes;
}

static u32 all_equal(const void *values, unsigned int width, u32 lane, u32 members)
{
	return equal_lanes(values, width, lane, members) == members ? members : 0;
}

static u32 reduce(const u32 *values, u32 members, u32 how)
{
	u32 flip = how & SIGNED ? 0x80000000 : 0, total;

	if (!members)
		return 0;
	total = values[__builtin_ctz(members)];
	for_each_lane(lane, members & (members - 1)) {
		u32 value = values[lane], less = (value ^ flip) < (total ^ flip);
		u32 results[] = { total + value, less ? value : total, less ? total : value,
				  total & value, total | value,	       total ^ value };

		total = results[(u8)how];
	}
	return total;
}

static void ballot(void *out, const void *first, const void *second, const void *third,
		   const struct ptx_insn *insn, u32 mask)
{
	u32 votes = ptx_true_lanes(first) & mask;

	for_all_lanes(lane)
		((u32 *)out)[lane] = votes & ((const u32 *)third)[lane];
}

static void redux(void *out, const void *first, const void *second, const void *third,
		  const struct ptx_insn *insn, u32 mask)
{
	u32 group = 0, total = 0;

	for_each_lane(lane, mask) {
		u32 members = ((const u32 *)third)[lane] & mask;

		if (members != group)
			total = reduce(first, members, insn->arg);
		group = members;
		((u32 *)out)[lane] = total;
	}
}

PTX_OP(source_up, u32, u32, shuffle_source(lane, a, b, UP));
PTX_OP(source_down, u32, u32, shuffle_source(lane, a, b, DOWN));
PTX_OP(source_butterfly, u32, u32, shuffle_source(lane, a, b, BUTTERFLY));
PTX_OP(source_index, u32, u32, shuffle_source(lane, a, b, INDEX));
PTX_OP(is_in_range, s32, s32, a >> 31);
PTX_OP(shuffle, u32, u32, ((const u32 *)first)[b & 31]);
PTX_OP(meet, u32, u32, 0);
PTX_OP(is_none, s32, u32, -(a == 0));
PTX_OP(is_some, s32, u32, -(a != 0));
PTX_OP(is_one_sided, s32, u32, -((a == 0) | (b == 0)));
PTX_SCALAR_OP(match_any, u32, u32, equal_lanes(first, insn->size, lane, (c & mask)));
PTX_SCALAR_OP(match_all, u32, u32, all_equal(first, insn->size, lane, (c & mask)));

static bool active_mask(struct ptx_warp *warp, const struct ptx_insn *insn, u32 mask)
{
	ptx_broadcast(warp, insn, 0, mask, mask);
	return false;
}

static struct ptx_insn *emit_collective(struct ptx_statement *statement, ptx_compute_fn *compute,
					u32 a, u32 b, u32 members)
{
	struct ptx_insn *insn =
		ptx_compute(statement, compute, ptx_temporary(statement, 4), a, b, members);

	insn->kind = PTX_COLLECTIVE;
	insn->size = sizeof(u32);
	return insn;
}

void ptx_converge(struct ptx_statement *statement)
{
	emit_collective(statement, meet, PTX_ZERO, PTX_ZERO,
			ptx_immediate(statement, PTX_ALL_LANES));
}

static u32 word(struct ptx_statement *statement, unsigned int position)
{
	return ptx_source(statement, &statement->operands[position], PTX_B32);
}

/* Writes d, and the p of d|p as @test finds @subject. */
static void write_results(struct ptx_statement *statement, u32 value, ptx_compute_fn *test,
			  u32 subject)
{
	const struct ptx_operand *result = &statement->operands[0];

	if (result->second)
		ptx_compute(statement, test, ptx_result(statement, result->second, PTX_PRED),
			    subject, PTX_ZERO, PTX_ZERO);
	ptx_redirect(statement, value, ptx_result(statement, result, PTX_B32));
}

static void decode_shfl(struct ptx_statement *statement)
{
	u32 source, value;

	ptx_need_operands(statement, 5, 5);
	source = ptx_value(statement, statement->opcode->compute, 4, word(statement, 2),
			   word(statement, 3), PTX_ZERO);
	value = emit_collective(statement, shuffle, word(statement, 1), source, word(statement, 4))
			->operands[0];
	write_results(statement, value, is_in_range, source);
}

static u32 emit_ballot(struct ptx_statement *statement, u32 votes, u32 members)
{
	return emit_collective(statement, ballot, votes, PTX_ZERO, members)->operands[0];
}

static void decode_vote(struct ptx_statement *statement)
{
	enum {
		BALLOT,
		ANY,
		ALL,
		UNI
	} mode = ptx_require(statement, "ballot any all uni");
	enum ptx_type type =
		ptx_take_type(statement, mode == BALLOT ? PTX_TYPE(B32) : PTX_TYPE(PRED));
	u32 votes, members, value;

	ptx_need_operands(statement, 3, 3);
	votes = ptx_source(statement, &statement->operands[1], PTX_PRED);
	members = word(statement, 2);
	value = emit_ballot(statement, mode == ALL ? ptx_invert(statement, votes) : votes, members);
	if (mode == UNI)
		value = ptx_value(statement, is_one_sided, 4, value,
				  emit_ballot(statement, ptx_invert(statement, votes), members),
				  PTX_ZERO);
	else if (mode != BALLOT)
		value = ptx_unary(statement, mode == ANY ? is_some : is_none, 4, value, 0);
	ptx_redirect(statement, value, ptx_result(statement, &statement->operands[0], type));
}

/* match and redux */
static void decode_across(struct ptx_statement *statement)
{
	const struct ptx_opcode *row = statement->opcode;
	enum ptx_type type = ptx_take_type(statement, row->types);
	struct ptx_insn *insn;

	ptx_need_operands(statement, 3, 3);
	insn = emit_collective(statement, row->compute,
			       ptx_source(statement, &statement->operands[1], type), PTX_ZERO,
			       word(statement, 2));
	insn->size = ptx_type_width(type);
	insn->arg = row->arg | (ptx_is_signed(type) ? SIGNED : 0);
	write_results(statement, insn->operands[0], is_some, insn->operands[0]);
}

static void decode_warp_sync(struct ptx_statement *statement)
{
	ptx_need_operands(statement, 1, 1);
	emit_collective(statement, meet, PTX_ZERO, PTX_ZERO, word(statement, 0));
}

static void decode_activemask(struct ptx_statement *statement)
{
	u32 result;

	ptx_need_operands(statement, 1, 1);
	result = ptx_result(statement, &statement->operands[0], PTX_B32);
	ptx_emit(statement, active_mask, &result, 1, 1);
}

#define SHUFFLE(mode, source) PTX_ROW("shfl.sync.b32." mode, 0, decode_shfl, source, NULL, 0)
#define REDUX(name, how) PTX_ROW("redux.sync." name, PTX_INT32, decode_across, redux, NULL, how)

const struct ptx_opcode ptx_collective_opcodes[] = {
	SHUFFLE("up", source_up),
	SHUFFLE("down", source_down),
	SHUFFLE("bfly", source_butterfly),
	SHUFFLE("idx", source_index),
	PTX_CUSTOM("vote.sync", decode_vote),
	PTX_ROW("match.any.sync", PTX_INT32 | PTX_INT64, decode_across, match_any, NULL, 0),
	PTX_ROW("match.all.sync", PTX_INT32 | PTX_INT64, decode_across, match_all, NULL, 0),
	REDUX("add", ADD),
	REDUX("min", LEAST),
	REDUX("max", MOST),
	REDUX("and", AND),
	REDUX("or", OR),
	REDUX("xor", XOR),
	PTX_CUSTOM("bar.warp.sync", decode_warp_sync),
	PTX_CUSTOM("activemask.b32", decode_activemask),
	{ 0 },
};
