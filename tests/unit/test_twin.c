// SPDX-License-Identifier: MIT
/* Two ends that share memory, with a link between them that is a function call. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "api/twin.h"

#define ID 7
#define GUARD 64
#define GUARD_BYTE 0xa5
#define SEEDS 60
#define TURNS 6

static struct end {
	struct twins twins;
	struct twin twin;
	char *allocation;
	size_t bytes_sent;
} ends[2];

static unsigned int seed;

static size_t below(size_t limit)
{
	return rand_r(&seed) % limit;
}

static void deliver(struct twins *twins, struct frame frame, const void *payload)
{
	struct end *from = container_of(twins, struct end, twins), *to = &ends[from == ends];
	size_t count = frame.length / sizeof(struct line);

	assert_int_equal(frame.type, FRAME_CHANGES);
	assert_in_range(frame.length, sizeof(struct line), sizeof(to->twins.incoming));
	assert_true(frame.length <= FRAME_MAX_PAYLOAD);
	memcpy(to->twins.incoming, payload, frame.length);
	for (size_t i = 0; i < count; i++)
		from->bytes_sent += __builtin_popcountll(to->twins.incoming[i].changed);
	assert_true(twins_apply(&to->twins, frame.id, count));
}

static void share(size_t size)
{
	for (struct end *end = ends; end < ends + 2; end++) {
		size_t before = GUARD + below(LINE_SIZE);

		*end = (struct end){ .twins.send = deliver };
		end->allocation = test_malloc(before + size + GUARD);
		memset(end->allocation, GUARD_BYTE, before + size + GUARD);
		end->twin = (struct twin){ .id = ID,
					   .memory = memset(end->allocation + before, 0, size),
					   .size = size,
					   .may_be_unmapped = below(2) };
		assert_true(twins_add(&end->twins, &end->twin));
	}
}

static void stop_sharing(void)
{
	char guard[GUARD];

	memset(guard, GUARD_BYTE, GUARD);
	for (struct end *end = ends; end < ends + 2; end++) {
		assert_memory_equal(end->twin.memory - GUARD, guard, GUARD);
		assert_memory_equal(end->twin.memory + end->twin.size, guard, GUARD);
		twins_remove(&end->twins, &end->twin);
		assert_int_equal(end->twins.count, 0);
		test_free(end->allocation);
	}
}

static size_t send_changes(struct end *end)
{
	end->bytes_sent = 0;
	twins_send_changes(&end->twins, &end->twin);
	return end->bytes_sent;
}

/* Each byte is written by one end at most, in runs from one byte to the whole. */
static void write_at_both_ends(char *model, size_t size, size_t changed[2])
{
	size_t longest = 1 + (size >> below(18));

	for (size_t at = 0, stop; at < size; at = stop) {
		size_t writer = below(3), length = 1 + below(longest), values = below(2) ? 2 : 256;

		stop = MIN(size, at + length);
		for (; at < stop && writer < 2; at++) {
			char value = below(values);

			changed[writer] += value != model[at];
			ends[writer].twin.memory[at] = model[at] = value;
		}
	}
}

static void exactly_the_changed_bytes_travel(void **state)
{
	for (unsigned int round = 1; round <= SEEDS; round++) {
		size_t size;
		char *model;

		seed = round;
		size = 1 + below(200 * KIB >> below(4) * 4);
		model = test_calloc(1, size);
		share(size);
		for (int turn = 0; turn < TURNS; turn++) {
			size_t changed[2] = {}, first = below(2);

			write_at_both_ends(model, size, changed);
			assert_int_equal(send_changes(&ends[first]), changed[first]);
			assert_int_equal(send_changes(&ends[!first]), changed[!first]);
			for (struct end *end = ends; end < ends + 2; end++) {
				assert_memory_equal(end->twin.memory, model, size);
				assert_int_equal(send_changes(end), 0);
			}
		}
		stop_sharing();
		test_free(model);
	}
}

static void a_line_is_applied_only_within_bounds(void **state)
{
	struct twins *twins = &ends[0].twins;

	seed = 1;
	for (int round = 0; round < 100 * SEEDS; round++) {
		size_t size = 1 + below(3 * (size_t)LINE_SIZE), last = below(LINE_SIZE);
		uint64_t offset = below(4) ? below(size + LINE_SIZE) : -below(LINE_SIZE) - 1;

		share(size);
		twins->incoming[0] = (struct line){
			.offset = offset,
			.changed = below(2) ? 1ULL << last : UINT64_MAX >> (LINE_SIZE - 1 - last),
		};
		assert_int_equal(twins_apply(twins, ID, 1), offset < size && offset + last < size);
		stop_sharing();
	}
}

static void changes_to_a_twin_that_is_gone_are_dropped(void **state)
{
	share(1);
	ends[0].twins.incoming[0] = (struct line){ .changed = 1, .bytes = { 1 } };
	assert_true(twins_apply(&ends[0].twins, ID + 1, 1));
	assert_int_equal(ends[0].twin.memory[0], 0);
	stop_sharing();
}

static void pages_beside_an_unmapped_one_still_travel(void **state)
{
	size_t page = getpagesize(), size = 3 * page - 2;
	char *pages =
		mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *original;

	share(size);
	original = ends[0].twin.memory;
	ends[0].twin.memory = memset(pages + 1, 1, size);
	ends[0].twin.may_be_unmapped = true;
	assert_int_equal(mprotect(pages + page, page, PROT_NONE), 0);

	assert_int_equal(send_changes(&ends[0]), size - page);
	for (size_t i = 0; i < size; i++)
		assert_int_equal(ends[1].twin.memory[i], (i + 1) / page != 1);
	ends[0].twin.memory = original;
	munmap(pages, 3 * page);
	stop_sharing();
}

static void clearing_spares_the_neighbours(void **state)
{
	size_t room = 4 * (size_t)getpagesize();
	char *pages = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	seed = 1;
	for (int round = 0; round < SEEDS; round++) {
		size_t start = below(2) * below(room), size = 1 + below(room - start);

		memset(pages, 1, room);
		twin_clear(&(struct twin){ .memory = pages + start, .size = size });
		for (size_t i = 0; i < room; i++)
			assert_int_equal(pages[i], i - start >= size);
	}
	munmap(pages, room);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(exactly_the_changed_bytes_travel),
		cmocka_unit_test(a_line_is_applied_only_within_bounds),
		cmocka_unit_test(changes_to_a_twin_that_is_gone_are_dropped),
		cmocka_unit_test(pages_beside_an_unmapped_one_still_travel),
		cmocka_unit_test(clearing_spares_the_neighbours),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
