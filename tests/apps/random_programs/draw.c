// SPDX-License-Identifier: MIT
#include <assert.h>

#include "program.h"

#define SCENES 20
#define TRIES 40
#define RECENT 4
#define MAX_KERNEL_BYTES 300
#define PAGE 4096

/* Who makes an access. */
struct party {
	enum choice engine;
	int thread, stream;
	bool in_graph;
	bool held; /* its call must not block */
};

enum role {
	WRITES,
	UPDATES,
	COPIES_TO,
	COPIES_FROM,
	READS,
	ROLES
};

static struct {
	struct span recent[RECENT];
	size_t small_tables, large_tables;
} drawn;

static int any_thread(void)
{
	return below(program.threads);
}

static int any_stream_of(int device)
{
	return device * STREAMS_PER_DEVICE + below(STREAMS_PER_DEVICE);
}

static int any_stream(void)
{
	return any_stream_of(below(program.devices));
}

static struct span whole(struct buffer *buffer)
{
	return (struct span){ buffer, buffer->head, buffer->size - buffer->head, 1 };
}

static struct buffer *any_buffer(choices kinds)
{
	for (int i = 0; i < TRIES; i++) {
		struct buffer *buffer = &program.buffers[below(program.buffer_count)];

		if (buffer->live && is(buffer, kinds))
			return buffer;
	}
	return NULL;
}

/* Often at an edge of the buffer or of a page. */
static struct span place(struct buffer *buffer, size_t count, size_t stride)
{
	size_t last = buffer->size - (count - 1) * stride - 1;
	size_t offset = buffer->head + below(last - buffer->head + 1);
	size_t across = ALIGN_UP(offset + buffer->skew, PAGE) - buffer->skew - MIN(count / 2, 64);

	if (one_in(3))
		offset = one_in(2) ? buffer->head : last;
	else if (one_in(3) && across >= buffer->head && across <= last)
		offset = across;
	return (struct span){ buffer, offset, count, stride };
}

static struct span new_span(struct buffer *buffer)
{
	static const size_t most_bytes[] = { 1, 8, 64, MAX_KERNEL_BYTES, 2 * PAGE, SIZE_MAX };
	static const size_t strides[] = { 2, 67, PAGE - 1 };
	size_t most = most_bytes[below(ARRAY_SIZE(most_bytes))], stride = 1, room;

	if (most <= MAX_KERNEL_BYTES && one_in(4))
		stride = strides[below(ARRAY_SIZE(strides))];
	room = DIV_ROUND_UP(whole(buffer).count, stride);
	return place(buffer, 1 + below(MIN(most, room)), stride);
}

/* Accesses must meet to test anything, so most go where one has just been. */
static struct span any_span(void)
{
	struct span *span = &drawn.recent[below(RECENT)];

	while (!span->buffer || !span->buffer->live || one_in(4)) {
		struct buffer *buffer = any_buffer(ALL_KINDS);

		if (buffer)
			*span = new_span(buffer);
	}
	return *span;
}

static bool can_use(const struct party *party, const struct span *span)
{
	const struct buffer *buffer = span->buffer;
	bool is_near = is(buffer, ONE(DEVICE)) && buffer->device == device_of(party->stream);

	if (party->engine == PROGRAM)
		return is(buffer, ON_HOST);
	/* A graph may outlast an attachment. */
	if (party->in_graph ? is(buffer, ONE(ATTACHED))
			    : buffer->owner != NO_STREAM && buffer->owner != party->stream)
		return false;
	if (party->engine == HOST_FUNCTION)
		return is(buffer, ON_HOST);
	if (party->engine == KERNEL)
		return span->count <= MAX_KERNEL_BYTES && (is_near || is(buffer, SHARED));
	if (span->stride > 1)
		return false;
	if (party->engine == MEMSET)
		return is_near || is(buffer, SHARED);
	if (party->in_graph)
		return is_near || is(buffer, ON_HOST);
	return !party->held || !is(buffer, ONE(PAGEABLE));
}

static struct party thread_itself(int thread)
{
	return (struct party){ .engine = PROGRAM, .thread = thread, .stream = NO_STREAM };
}

static struct party party_in(int stream)
{
	struct party party = { .thread = any_thread(), .stream = stream };

	party.engine = choose(one_in(3) ? ONE(KERNEL) : RANGE(HOST_FUNCTION, MEMSET), KERNEL);
	return party;
}

static struct party any_party(void)
{
	return one_in(3) ? thread_itself(any_thread()) : party_in(any_stream());
}

/* Such a copy may be made at the call, and so may wait for its stream. */
static bool copies_at_once(const struct op *op)
{
	const struct buffer *to = op->to.span.buffer, *from = op->from.span.buffer;
	choices staged = ONE(PAGEABLE), near = RANGE(PAGEABLE, REGISTERED_MAPPED);

	return op->engine == COPY &&
	       (is(to, staged) || is(from, staged) || (is(to, near) && is(from, near)));
}

static bool draw_partner(const struct party *party, const struct span *span, struct span *partner)
{
	struct buffer *buffer = any_buffer(ALL_KINDS);

	if (!buffer || whole(buffer).count < span->count)
		return false;
	*partner = place(buffer, span->count, 1);
	return can_use(party, partner) && !overlap(span, partner);
}

static void draw_way(struct reference *reference, int device)
{
	choices ways = RANGE(ARGUMENT, SHARED_TABLE);

	if (!reference->span.buffer)
		return;
	if (!is(reference->span.buffer, ONE(VARIABLE)))
		ways &= ~ONE(BY_NAME);
	else if (one_in(2))
		ways = ONE(BY_NAME);
	/* vgpu's limit: another host has the variable elsewhere, and only arguments are mended. */
	if (is(reference->span.buffer, ONE(VARIABLE)) && device)
		ways &= ~RANGE(SMALL_TABLE, SHARED_TABLE);
	if (drawn.large_tables == MAX_LARGE_TABLES)
		ways &= ~ONE(LARGE_TABLE);
	reference->way = choose(ways, ARGUMENT);
	reference->to_the_end =
		reference->way == PAST_THE_END ||
		(reference->way >= SMALL_TABLE && one_in(4) && !(left_out & ONE(PAST_THE_END)));

	if (reference->way == SMALL_TABLE)
		reference->table.offset = drawn.small_tables++ * CELL_SIZE;
	if (reference->way == LARGE_TABLE)
		reference->table.offset = SMALL_TABLES_SIZE +
					  drawn.large_tables++ * LARGE_TABLE_SIZE +
					  below(LARGE_TABLE_SIZE / CELL_SIZE) * CELL_SIZE;
	if (reference->way == SHARED_TABLE && !(reference->table = new_cell(SHARED)).buffer)
		reference->way = ARGUMENT;
}

/* Returns NULL if the party cannot do that. */
static struct op *new_op(const struct party *party, const struct span *span, enum role role)
{
	struct op op = { party->engine, party->stream == NO_STREAM ? 0 : device_of(party->stream),
			 .count = span->count };
	bool copies = role == COPIES_TO || role == COPIES_FROM;
	struct span partner = {};

	if (!can_use(party, span) || (op.engine == MEMSET && role != WRITES) ||
	    (op.engine == COPY && !copies) || (copies && !draw_partner(party, span, &partner)))
		return NULL;
	op.to.span = role == READS || role == COPIES_FROM ? partner : *span;
	op.from.span = role == WRITES || role == COPIES_TO ? partner : *span;
	if (party->held && !party->in_graph && copies_at_once(&op))
		return NULL;

	op.may_block = !party->held && !party->in_graph;
	if (op.engine != COPY)
		op.value = below(one_in(2) ? 3 : 256);
	if (op.engine != COPY && op.engine != MEMSET && one_in(2))
		op.slope = below(256);
	if (op.engine == KERNEL) {
		draw_way(&op.to, op.device);
		draw_way(&op.from, op.device);
	}
	if (copies && one_in(2))
		drawn.recent[below(RECENT)] = op.to.span;
	assert(program.op_count < MAX_OPS);
	program.ops[program.op_count] = op;
	return &program.ops[program.op_count++];
}

/* Where @aim says if the party can work there, else elsewhere. */
static struct op *any_op(const struct party *party, struct span aim)
{
	struct op *op = NULL;

	for (int i = 0; i < TRIES && !op; i++) {
		if (!can_use(party, &aim))
			aim = any_span();
		op = new_op(party, &aim, below(ROLES));
	}
	return op;
}

/* Finds a party that can do it. */
static struct op *op_by_anyone(struct party *party, const struct span *span, enum role role)
{
	struct op *op = NULL;

	for (int i = 0; i < TRIES && !op; i++) {
		*party = any_party();
		op = new_op(party, span, role);
	}
	return op;
}

static bool publish_pointers(const struct party *party, struct op *op)
{
	struct reference *both[] = { &op->to, &op->from };
	bool uploads = false;

	for (size_t i = 0; i < ARRAY_SIZE(both); i++) {
		struct step step = { PUBLISH, party->thread, party->stream, .reference = both[i] };

		if (!both[i]->span.buffer)
			continue;
		follow(party->thread, both[i]->span.buffer->birth);
		if (both[i]->way >= SMALL_TABLE)
			emit(step);
		uploads |= both[i]->way == SMALL_TABLE || both[i]->way == LARGE_TABLE;
	}
	return uploads;
}

static void make_op_safe(const struct party *party, const struct op *op)
{
	int stream = !party->in_graph && copies_at_once(op) ? NO_STREAM : party->stream;

	make_safe(party->thread, stream, &op->from.span, false);
	make_safe(party->thread, stream, &op->to.span, true);
}

static void prepare(const struct party *party, struct op *op)
{
	publish_pointers(party, op);
	make_op_safe(party, op);
}

/* Runs it on the model. */
static void commit(const struct party *party, struct op *op)
{
	const struct span *to = &op->to.span, *from = &op->from.span;
	bool on_host = op->engine == PROGRAM || op->engine == HOST_FUNCTION;
	uint8_t *expected = on_host && from->buffer ? malloc(op->count) : NULL;

	note_access(party->thread, party->stream, from, false);
	note_access(party->thread, party->stream, to, true);
	op->expected[op->runs++] = expected;
	for (size_t i = 0; i < op->count; i++) {
		uint8_t byte =
			from->buffer ? from->buffer->model[from->offset + i * from->stride] : 0;

		if (expected)
			expected[i] = byte;
		if (from->buffer && op->engine == KERNEL)
			op->weight += WEIGHT(byte, i);
		if (to->buffer)
			to->buffer->model[to->offset + i * to->stride] =
				byte + op->value + i * op->slope;
	}
}

static void issue(const struct party *party, struct op *op)
{
	emit((struct step){ ACCESS, party->thread, party->stream, .ops = { op }, .count = 1 });
}

static void perform(const struct party *party, struct op *op)
{
	if (!op)
		return;
	prepare(party, op);
	issue(party, op);
	commit(party, op);
}

static void mark(enum verb verb, int thread, unsigned int number)
{
	emit((struct step){ verb, thread, NO_STREAM, .number = number });
}

static void single(void)
{
	struct span span = any_span();
	struct party party;

	for (size_t left = 1 + below(3); left; left--)
		perform(&party, op_by_anyone(&party, &span, below(ROLES)));
}

/* Parties take turns to write one of two values, so that many write what was there not long ago. */
static void rewrite(void)
{
	struct span span = any_span();
	uint8_t values[] = { span.buffer->model[span.offset], below(256) };
	struct party party;

	for (size_t left = 2 + below(3); left; left--) {
		struct op *op = op_by_anyone(&party, &span, WRITES);

		if (!op)
			continue;
		op->value = values[one_in(4) ? 1 : left % 2 == 0];
		op->slope = 0;
		perform(&party, op);
	}
	perform(&party, op_by_anyone(&party, &span, one_in(2) ? READS : COPIES_FROM));
}

/* Parties write neighbouring bytes at once: side by side, or interleaved. */
static void crowd(void)
{
	struct buffer *buffer = any_buffer(SHARED);
	size_t count = 2 + below(3), each = 1 + below(one_in(2) ? 3 : 40);
	bool interleaved = one_in(2);
	struct party parties[4];
	struct op *ops[4];
	struct span all;

	if (!buffer || whole(buffer).count < count * each)
		return;
	all = drawn.recent[below(RECENT)] = place(buffer, count * each, 1);
	for (size_t i = 0; i < count; i++) {
		struct span part = { buffer, all.offset + i * (interleaved ? 1 : each), each,
				     interleaved ? count : 1 };

		ops[i] = op_by_anyone(&parties[i], &part, one_in(2) ? WRITES : UPDATES);
		if (ops[i])
			prepare(&parties[i], ops[i]);
	}
	for (size_t i = 0; i < count; i++) {
		if (!ops[i])
			continue;
		issue(&parties[i], ops[i]);
		commit(&parties[i], ops[i]);
	}
	perform(&parties[0], op_by_anyone(&parties[0], &all, READS));
}

static void destroy_graph(struct graph *graph, int thread)
{
	follow(thread, graph->last_use);
	emit((struct step){ DESTROY, thread, NO_STREAM, .graph = graph });
	graph->live = false;
}

static void new_graph(void)
{
	struct graph *graph = &program.graphs[program.graph_count];
	int thread = any_thread(), stream = any_stream();
	bool uploads = false;

	*graph = (struct graph){ device_of(stream), .captured = one_in(2), .live = true };
	for (size_t left = 1 + below(MAX_NODES); left; left--) {
		struct party party = party_in(stream);
		struct buffer *pageable = party.engine == COPY ? any_buffer(ONE(PAGEABLE)) : NULL;
		struct op *op;

		party.thread = thread;
		party.in_graph = true;
		op = any_op(&party, pageable && one_in(2) ? new_span(pageable) : any_span());
		if (!op)
			continue;
		uploads |= publish_pointers(&party, op);
		graph->nodes[graph->count++] = op;
	}
	if (!graph->count)
		return;
	if (uploads)
		hear_from(thread, stream);
	graph->last_use = emit((struct step){ BUILD, thread, NO_STREAM, .graph = graph });
	program.graph_count++;
}

static struct graph *any_graph(void)
{
	for (int i = 0; i < TRIES && program.graph_count; i++) {
		struct graph *graph = &program.graphs[below(program.graph_count)];

		if (graph->live && graph->launches < MAX_REPLAYS)
			return graph;
	}
	return NULL;
}

static struct party prepare_launch(struct graph *graph, int thread)
{
	struct party party = { .thread = thread,
			       .stream = any_stream_of(graph->device),
			       .in_graph = true };

	follow(thread, graph->last_use);
	for (size_t i = 0; i < graph->count; i++)
		make_op_safe(&party, graph->nodes[i]);
	return party;
}

static void issue_launch(const struct party *party, struct graph *graph)
{
	graph->last_use =
		emit((struct step){ LAUNCH, party->thread, party->stream, .graph = graph });
	graph->launches++;
}

static void commit_launch(const struct party *party, struct graph *graph)
{
	for (size_t i = 0; i < graph->count; i++)
		commit(party, graph->nodes[i]);
}

static struct span span_of(const struct op *op)
{
	return op->from.span.buffer && (!op->to.span.buffer || !one_in(4)) ? op->from.span
									   : op->to.span;
}

static void replay(void)
{
	struct graph *graph = any_graph();

	if (!graph)
		return;
	for (size_t left = 1 + below(2); left && graph->launches < MAX_REPLAYS; left--) {
		struct party party = prepare_launch(graph, any_thread());
		struct span span = span_of(graph->nodes[below(graph->count)]);

		issue_launch(&party, graph);
		commit_launch(&party, graph);
		perform(&party, op_by_anyone(&party, &span, below(ROLES)));
	}
	if (one_in(4))
		destroy_graph(graph, any_thread());
}

static void build_and_replay(void)
{
	new_graph();
	replay();
}

/* Work is queued behind a flag. The program touches that work's memory, and then sets the flag. */
static void held(void)
{
	struct graph *graph = one_in(3) ? any_graph() : NULL;
	struct party party = party_in(any_stream());
	struct party self = thread_itself(party.thread);
	enum choice how = choose(ONE(WAIT_VALUE) | ONE(POLLING_KERNEL), WAIT_VALUE);
	struct cell flag = new_cell(how == WAIT_VALUE ? FOR_STREAM_VALUES : SHARED);
	struct op *work, *late;

	party.held = true;
	work = graph ? graph->nodes[below(graph->count)] : any_op(&party, any_span());
	late = work && flag.buffer ? any_op(&self, span_of(work)) : NULL;
	if (!late)
		return;
	prepare(&self, late);
	if (graph)
		party = prepare_launch(graph, self.thread);
	else
		prepare(&party, work);

	enter(self.thread, party.stream);
	mark(HOLD, self.thread, 0);
	emit((struct step){ AWAIT, self.thread, party.stream, how, .flag = flag });
	if (graph)
		issue_launch(&party, graph);
	else
		issue(&party, work);
	if (one_in(2))
		mark(PAUSE, self.thread, below(600));
	issue(&self, late);
	commit(&self, late);
	emit((struct step){ SET_FLAG, self.thread, NO_STREAM, PROGRAM, .flag = flag });
	mark(LET_GO, self.thread, 0);

	tell_stream(party.stream, self.thread);
	if (graph)
		commit_launch(&party, graph);
	else
		commit(&party, work);
}

/* A running kernel and the program take turns. */
static void talk(void)
{
	struct party kernel = party_in(any_stream()), self = thread_itself(kernel.thread);
	struct step launch = { ACCESS, kernel.thread, kernel.stream, .count = 2 + below(2) };
	struct op **phases = launch.ops, *replies[MAX_PHASES];
	struct span aim = any_span();

	kernel.engine = KERNEL;
	for (size_t i = 0; i < launch.count; i++) {
		phases[i] = any_op(&kernel, aim);
		replies[i] = phases[i] ? any_op(&self, span_of(phases[i])) : NULL;
		if (!replies[i])
			return;
		aim = span_of(replies[i]);
		phases[i]->set = new_cell(SHARED);
		if (i)
			phases[i]->wait = new_cell(SHARED);
		if (!phases[i]->set.buffer || (i && !phases[i]->wait.buffer))
			return;
	}
	for (size_t i = 0; i < launch.count; i++) {
		prepare(&kernel, phases[i]);
		prepare(&self, replies[i]);
	}

	enter(self.thread, kernel.stream);
	mark(HOLD, self.thread, 0);
	emit(launch);
	for (size_t i = 0; i < launch.count; i++) {
		if (i) {
			emit((struct step){ SET_FLAG, self.thread, NO_STREAM, PROGRAM,
					    .flag = phases[i]->wait });
			tell_stream(kernel.stream, self.thread);
		}
		commit(&kernel, phases[i]);
		tell_thread(self.thread, kernel.stream);
		emit((struct step){ AWAIT, self.thread, NO_STREAM, POLLED_FLAG,
				    .flag = phases[i]->set });
		issue(&self, replies[i]);
		commit(&self, replies[i]);
	}
	mark(LET_GO, self.thread, 0);
}

static bool variable_is_taken(size_t size)
{
	for (size_t i = 0; i < program.buffer_count; i++)
		if (program.buffers[i].kind == VARIABLE && program.buffers[i].size == size)
			return true;
	return false;
}

static size_t draw_size(void)
{
	static const size_t most_bytes[] = { 8, 200, PAGE, 5 * PAGE, 5 * PAGE, 40 * PAGE };
	size_t size = 1 + below(most_bytes[below(ARRAY_SIZE(most_bytes))]);

	if (one_in(60) && !(left_out & ONE(LARGE_BUFFERS)))
		size = MIB + below(MIB / 2);
	return size;
}

static void new_buffer(choices kinds, bool lasting, int thread)
{
	struct buffer *buffer = &program.buffers[program.buffer_count];
	enum choice kind = choose(kinds, PAGEABLE);
	size_t head = lasting && ONE(kind) & ON_HOST & ~ONE(ATTACHED) ? HEAD_SIZE : 0;
	size_t size = head + draw_size();
	struct party party = thread_itself(thread);
	struct span span;
	struct op *op;

	if (one_in(4))
		size = ALIGN_UP(size, PAGE);
	if (kind == VARIABLE)
		size = one_in(2) ? SMALL_VARIABLE : LARGE_VARIABLE;
	if (kind == VARIABLE && variable_is_taken(size))
		return;
	*buffer = (struct buffer){ kind, below(program.devices), head,
				   size, .live = true,		 .owner = NO_STREAM };
	if (is(buffer, ONE(PAGEABLE) | ONE(REGISTERED) | ONE(REGISTERED_MAPPED)) && one_in(2))
		buffer->skew = below(PAGE / CELL_SIZE) * CELL_SIZE;
	buffer->for_host = kind == ATTACHED && one_in(2);
	buffer->model = calloc(1, size);
	buffer->birth = emit((struct step){ ALLOCATE, thread, NO_STREAM, .buffer = buffer });
	program.buffer_count++;

	/* New memory holds anything. */
	if (kind == DEVICE || (is(buffer, UNIFIED) && one_in(3)))
		party = (struct party){ MEMSET, thread, .stream = any_stream_of(buffer->device) };
	span = whole(buffer);
	op = new_op(&party, &span, WRITES);
	perform(&party, op);
}

static bool graph_names(const struct graph *graph, const struct buffer *buffer)
{
	for (size_t i = 0; i < graph->count; i++)
		if (graph->nodes[i]->to.span.buffer == buffer ||
		    graph->nodes[i]->from.span.buffer == buffer)
			return true;
	return false;
}

/* The program reads all of it. */
static void inspect(struct buffer *buffer, int thread)
{
	struct op *op = &program.ops[program.op_count++];
	struct party party = thread_itself(thread);

	assert(program.op_count <= MAX_OPS);
	*op = (struct op){ PROGRAM, buffer->device, .from.span = whole(buffer),
			   .count = whole(buffer).count };
	perform(&party, op);
}

static void retire(struct buffer *buffer, int thread)
{
	struct span span = whole(buffer);

	for (size_t i = 0; i < program.graph_count; i++)
		if (program.graphs[i].live && graph_names(&program.graphs[i], buffer))
			destroy_graph(&program.graphs[i], thread);
	make_safe(thread, NO_STREAM, &span, true);
	emit((struct step){ RELEASE, thread, NO_STREAM, .buffer = buffer });
	buffer->live = false;
}

/* The new buffer is often of the old one's kind, and so may get its address. */
static void turnover(void)
{
	struct buffer *old = any_buffer(ALL_KINDS);
	choices kinds = ALL_KINDS & ~ONE(VARIABLE);
	int thread = any_thread();

	if (old && !old->head) {
		if (one_in(2))
			inspect(old, thread);
		retire(old, thread);
		if (one_in(2))
			kinds = ONE(old->kind);
	}
	new_buffer(kinds, false, one_in(2) ? thread : any_thread());
	drawn.recent[below(RECENT)] = new_span(&program.buffers[program.buffer_count - 1]);
}

static void attach(void)
{
	static const unsigned int flags[] = { CU_MEM_ATTACH_SINGLE, CU_MEM_ATTACH_SINGLE,
					      CU_MEM_ATTACH_GLOBAL, CU_MEM_ATTACH_HOST };
	struct step step = { ATTACH_TO, any_thread(), .buffer = any_buffer(ONE(ATTACHED)) };
	struct span span;

	if (!step.buffer)
		return;
	step.number = flags[below(ARRAY_SIZE(flags))];
	do
		step.stream = any_stream();
	while (is_legacy(step.stream));

	span = whole(step.buffer);
	make_safe(step.thread, step.stream, &span, true);
	emit(step);
	note_access(step.thread, step.stream, &span, true);
	step.buffer->owner = step.number == CU_MEM_ATTACH_SINGLE ? step.stream : NO_STREAM;
	drawn.recent[below(RECENT)] = new_span(step.buffer);
}

/* It changes no byte, so it waits for nothing. Only a lasting buffer is sure to outlive it. */
static void prefetch(void)
{
	struct step step = { PREFETCH_TO, any_thread(), .buffer = any_buffer(ONE(MANAGED)) };

	if (!step.buffer || !step.buffer->head)
		return;
	step.stream = any_stream();
	step.number = one_in(2) ? CU_MEM_LOCATION_TYPE_DEVICE : CU_MEM_LOCATION_TYPE_HOST;
	emit(step);
}

static void stall(void)
{
	struct step step = { STALL_FOR, .thread = any_thread() };

	step.stream = any_stream();
	step.number = below(1000);
	emit(step);
}

static void (*const scenes[])(void) = {
	[SINGLE] = single, [REWRITE] = rewrite,	       [CROWD] = crowd,	  [HELD] = held,
	[TALK] = talk,	   [GRAPH] = build_and_replay, [REPLAY] = replay, [TURNOVER] = turnover,
	[ATTACH] = attach, [PREFETCH] = prefetch,      [STALL] = stall,
};

/* All threads know the lasting buffers, and so may use their cells at any time. */
static void prologue(void)
{
	new_buffer(FOR_STREAM_VALUES, true, 0);
	new_buffer(ONE(DEVICE), true, 0);
	new_buffer(UNIFIED, true, 0);
	for (size_t left = 1 + below(4); left; left--)
		new_buffer(ALL_KINDS, true, 0);
	for (int thread = 1; thread < program.threads; thread++)
		follow(thread, program.buffers[program.buffer_count - 1].birth);
}

static void epilogue(void)
{
	for (size_t i = 0; i < program.buffer_count; i++)
		if (program.buffers[i].live)
			inspect(&program.buffers[i], any_thread());
	for (size_t i = 0; i < program.graph_count; i++)
		if (program.graphs[i].live)
			destroy_graph(&program.graphs[i], any_thread());
}

void draw_program(unsigned int seed, int device_count)
{
	seed_dice(seed);
	order_start();
	memset(&drawn, 0, sizeof(drawn));
	program.seed = seed;
	program.threads = left_out & ONE(THREADS) ? 1 : 1 + below(MAX_THREADS);
	program.devices = left_out & ONE(TWO_DEVICES) || one_in(4) ? 1 : device_count;

	prologue();
	for (int i = 0; i < SCENES; i++)
		scenes[choose(one_in(4) ? ONE(SINGLE) : RANGE(SINGLE, STALL), SINGLE)]();
	epilogue();
}

void discard_program(void)
{
	for (size_t i = 0; i < program.buffer_count; i++)
		free(program.buffers[i].model);
	for (size_t i = 0; i < program.op_count; i++)
		for (unsigned int run = 0; run < program.ops[i].runs; run++)
			free(program.ops[i].expected[run]);
	program.buffer_count = program.graph_count = program.op_count = program.step_count = 0;
}
