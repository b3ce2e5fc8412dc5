// SPDX-License-Identifier: MIT
/* The RDMA link's arithmetic, in orders and at counts that a guest would take too long to reach. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "link/rdma_ring.h"

#include <cmocka.h>

/* One end, and the notices that are on their way to it. */
struct end {
	struct vgpu_credits credits;
	bool has_news;
	uint32_t coming[VGPU_CREDITS];
	uint32_t arrived;
};

static void push(struct end *from, struct end *to)
{
	if (!vgpu_credits_spend(&from->credits, from->has_news))
		return;
	from->has_news = false;
	assert_in_range(to->arrived - to->credits.taken, 0, to->credits.limit - 1);
	to->coming[to->arrived++ % VGPU_CREDITS] = from->credits.reported;
}

static bool take(struct end *end, struct end *peer)
{
	if (end->credits.taken == end->arrived)
		return false;
	end->credits.returned = end->coming[end->credits.taken++ % VGPU_CREDITS];
	push(end, peer);
	return true;
}

static void exchange_notices(uint32_t limit)
{
	const uint32_t start = -1000;
	struct end ends[2] = { { .credits = { limit, start, start, start, start },
				 .arrived = start } };
	unsigned int seed = 1;

	ends[1] = ends[0];
	for (int round = 0; round < 500; round++) {
		int takes = 0;

		for (int burst = 0; burst < 20; burst++) {
			int side = rand_r(&seed) % 2, sends = rand_r(&seed) % 2;

			for (int count = rand_r(&seed) % (2 * limit); count; count--) {
				ends[side].has_news |= sends;
				if (sends)
					push(&ends[side], &ends[!side]);
				else
					take(&ends[side], &ends[!side]);
			}
		}
		while (take(&ends[0], &ends[1]) || take(&ends[1], &ends[0]))
			assert_in_range(++takes, 0, 3 * limit);
		assert_false(ends[0].has_news || ends[1].has_news);
	}
}

static void test_notices_never_overrun_stall_or_echo(void **state)
{
	exchange_notices(VGPU_MIN_CREDITS);
	exchange_notices(VGPU_MIN_CREDITS + 1);
	exchange_notices(VGPU_CREDITS);
}

static int ring_nothing(struct vgpu_ring *ring)
{
	return 0;
}

static int sleep_fails(struct vgpu_ring *ring, enum vgpu_ring_need need)
{
	return -ECONNRESET;
}

/* A ring whose outbox is its own inbox, and which has carried @start bytes. */
static struct vgpu_ring loop_at(uint32_t start)
{
	static struct vgpu_area area;

	area.cursors.tail = area.cursors.head = start;
	return (struct vgpu_ring){ .outbox = &area,
				   .inbox = &area,
				   .doorbell = ring_nothing,
				   .sleep = sleep_fails,
				   .tail = start,
				   .peer_head = start,
				   .head = start,
				   .reported_head = start,
				   .peer_tail = start };
}

static void test_a_full_ring_crosses_four_gibibytes(void **state)
{
	static unsigned char sent[VGPU_RING_SIZE], got[VGPU_RING_SIZE];
	struct vgpu_ring ring = loop_at(-12345);
	unsigned int seed = 1;

	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = rand_r(&seed);
	assert_int_equal(vgpu_ring_send(&ring.link, &(struct iovec){ sent, sizeof(sent) }, 1), 0);
	assert_int_equal(vgpu_ring_send(&ring.link, &(struct iovec){ sent, 1 }, 1), -ECONNRESET);
	assert_int_equal(vgpu_ring_receive(&ring.link, got, sizeof(got)), 0);
	assert_memory_equal(sent, got, sizeof(sent));
	assert_int_equal(vgpu_ring_receive(&ring.link, got, 1), -ECONNRESET);
}

static void test_a_tail_past_the_ring_is_refused(void **state)
{
	struct vgpu_ring ring = loop_at(0);
	char byte;

	ring.outbox->cursors.tail = VGPU_RING_SIZE + 1;
	assert_int_equal(vgpu_ring_receive(&ring.link, &byte, 1), -EPROTO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_notices_never_overrun_stall_or_echo),
		cmocka_unit_test(test_a_full_ring_crosses_four_gibibytes),
		cmocka_unit_test(test_a_tail_past_the_ring_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
