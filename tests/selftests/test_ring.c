// SPDX-License-Identifier: GPL-2.0
/* The byte stream, between the real client and the real worker's end, and how it ends. */
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "base/util.h"
#include "check.h"
#include "rig.h"

#define STREAM_SIZE (3 * VGPU_RING_SIZE + 12345)

FIXTURE(link)
{
	struct rig_pair pair;
};

FIXTURE_SETUP(link)
{
	ASSERT_TRUE(rig_pair_open(&self->pair, rig_address()));
}

FIXTURE_TEARDOWN(link)
{
	rig_pair_close(&self->pair);
}

/* One side of a stream, in pieces of seeded sizes, on a thread of its own. */
struct flow {
	struct vgpu_link *link;
	bool sends;
	uint8_t *bytes;
	unsigned int seed;
	pthread_t thread;
	int result;
};

static void *flow_run(void *argument)
{
	struct flow *flow = argument;
	size_t size;

	for (size_t done = 0; done < STREAM_SIZE && !flow->result; done += size) {
		size = 1 + rand_r(&flow->seed) % (1U << rand_r(&flow->seed) % 20);
		size = MIN(size, STREAM_SIZE - done);
		flow->result = flow->sends ? rig_send(flow->link, flow->bytes + done, size)
					   : rig_receive(flow->link, flow->bytes + done, size);
	}
	return NULL;
}

static void flow_start(struct flow *flow, struct vgpu_link *link, bool sends, unsigned int seed)
{
	*flow = (struct flow){ .link = link, .sends = sends, .seed = seed };
	flow->bytes = rig_pattern(STREAM_SIZE, seed);
	if (pthread_create(&flow->thread, NULL, flow_run, flow))
		abort();
}

static int flow_finish(struct flow *flow)
{
	pthread_join(flow->thread, NULL);
	return flow->result;
}

static bool echoes(struct rig_pair *pair)
{
	char text[6] = "";

	return !rig_send(pair->client, "hello", 5) && !rig_receive(pair->worker, text, 5) &&
	       !rig_send(pair->worker, text + 1, 4) && !rig_receive(pair->client, text, 4) &&
	       !strcmp(text, "elloo");
}

static int poll_now(int fd)
{
	struct pollfd node = { .fd = fd, .events = POLLIN | POLLOUT };

	poll(&node, 1, 0);
	return node.revents;
}

TEST_F(link, carries_both_ways_at_once_and_counts)
{
	struct flow flows[4];

	flow_start(&flows[0], self->pair.client, true, 1);
	flow_start(&flows[1], self->pair.worker, false, 2);
	flow_start(&flows[2], self->pair.worker, true, 3);
	flow_start(&flows[3], self->pair.client, false, 4);
	for (size_t i = 0; i < ARRAY_SIZE(flows); i++)
		EXPECT_EQ(0, flow_finish(&flows[i]));
	EXPECT_EQ(0, memcmp(flows[0].bytes, flows[1].bytes, STREAM_SIZE));
	EXPECT_EQ(0, memcmp(flows[2].bytes, flows[3].bytes, STREAM_SIZE));
	EXPECT_TRUE(rig_counter_reaches(self->pair.index, VGPU_ATTR_RING_BYTES, 2 * STREAM_SIZE));
	EXPECT_TRUE(rig_counter_reaches(self->pair.index, VGPU_ATTR_CONNECTIONS, 1));
}

TEST_F(link, parts_cost_one_doorbell)
{
	struct iovec parts[] = { { "ab", 2 }, { NULL, 0 }, { "cd", 3 } };
	char text[5];

	ASSERT_EQ(0, self->pair.client->ops->send(self->pair.client, parts, ARRAY_SIZE(parts)));
	ASSERT_EQ(0, rig_receive(self->pair.worker, text, sizeof(text)));
	EXPECT_STREQ("abcd", text);
	EXPECT_EQ(1, rig_list(self->pair.index).counter[VGPU_ATTR_DOORBELLS]);
}

TEST_F(link, more_sends_than_credits_reach_an_idle_receiver)
{
	struct vgpu_link *ends[] = { self->pair.client, self->pair.worker };

	for (int from = 0; from < 2; from++) {
		for (int i = 0; i < 3 * VGPU_CREDITS; i++)
			ASSERT_EQ(0, rig_send(ends[from], &i, sizeof(i)));
		for (int i = 0, got; i < 3 * VGPU_CREDITS; i++) {
			ASSERT_EQ(0, rig_receive(ends[!from], &got, sizeof(got)));
			ASSERT_EQ(i, got);
		}
	}
}

/* Sizes on both sides of every limit for inline bytes, at places on both sides of a page's end. */
TEST_F(link, small_sends_are_exact)
{
	struct vgpu_link *ends[] = { self->pair.client, self->pair.worker };
	uint8_t *bytes = rig_pattern(512, 1), got[256];

	for (int from = 0; from < 2; from++) {
		for (size_t size = 1; size <= sizeof(got); size++)
			ASSERT_EQ(0, rig_send(ends[from], bytes + size, size));
		for (size_t size = 1; size <= sizeof(got); size++) {
			ASSERT_EQ(0, rig_receive(ends[!from], got, size));
			ASSERT_EQ(0, memcmp(got, bytes + size, size));
		}
	}
}

/* Software adapters free room sooner than real ones, so they would hide an excess. */
TEST(every_send_queue_is_shared_out_within_its_depth)
{
	struct vgpu_send_shares shares;

	for (unsigned int depth = VGPU_MIN_SENDS; depth <= VGPU_SENDS; depth++) {
		shares = vgpu_share_sends(depth);
		ASSERT_TRUE(shares.groups && shares.group_batches && shares.window_wrs);
		ASSERT_LE(shares.groups * shares.group_batches * VGPU_BATCH_WRS + shares.window_wrs,
			  depth);
	}
	EXPECT_EQ(VGPU_GROUP_BATCHES, shares.group_batches);
	EXPECT_EQ(VGPU_WINDOW_WRS, shares.window_wrs);
}

/* What the worker has posted, but for heartbeats. */
static struct {
	int (*post_send)(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused);
	int posts, requests, inlined, signaled;
} tally;

static int tally_and_post(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **refused)
{
	tally.posts += wr->num_sge;
	for (struct ibv_send_wr *each = wr; each && each->num_sge; each = each->next) {
		tally.requests++;
		tally.inlined += !!(each->send_flags & IBV_SEND_INLINE);
		tally.signaled += !!(each->send_flags & IBV_SEND_SIGNALED);
	}
	return tally.post_send(qp, wr, refused);
}

TEST_F(link, a_reply_is_two_inline_requests_and_few_are_signaled)
{
	struct ibv_context *adapter = rdma_get_devices(NULL)[0];
	const int replies = 160;

	tally.post_send = adapter->ops.post_send;
	adapter->ops.post_send = tally_and_post;
	for (int i = 0; i < replies; i++)
		ASSERT_TRUE(echoes(&self->pair));
	EXPECT_EQ(replies, tally.posts);
	EXPECT_EQ(2 * replies, tally.requests);
	EXPECT_EQ(rig_limit("granted_inline", 1) ? 2 * replies : 0, tally.inlined);
	if (rig_limit("requests", rig_limit("granted_requests", VGPU_SENDS)) == VGPU_SENDS)
		EXPECT_LE(tally.signaled, replies / 16);
}

TEST_F(link, poll_tells_of_bytes_and_room)
{
	struct pollfd node = { .fd = self->pair.fd, .events = POLLIN };
	uint8_t *bytes = rig_pattern(VGPU_RING_SIZE, 1);

	EXPECT_EQ(POLLOUT, poll_now(node.fd));
	ASSERT_EQ(0, rig_send(self->pair.client, bytes, VGPU_RING_SIZE));
	EXPECT_EQ(0, poll_now(node.fd));
	ASSERT_EQ(0, rig_send(self->pair.worker, "x", 1));
	EXPECT_EQ(1, poll(&node, 1, RIG_TIMEOUT_MS));
	ASSERT_EQ(0, rig_receive(self->pair.client, bytes, 1));
	EXPECT_EQ(0, poll_now(node.fd));
	ASSERT_EQ(0, rig_receive(self->pair.worker, bytes, VGPU_RING_REPORT));
	node.events = POLLOUT;
	EXPECT_EQ(1, poll(&node, 1, RIG_TIMEOUT_MS));
}

TEST_F(link, survives_heartbeats)
{
	usleep(2 * VGPU_HEARTBEAT_MS * 1100);
	EXPECT_TRUE(echoes(&self->pair));
}

TEST_F(link, works_over_ipv6_too)
{
	struct rig_pair pair;

	ASSERT_EQ(0, system("ip address replace fd00:9::1/64 dev eth0 nodad"));
	/* RoCE learns of an address a moment after the interface does. */
	if (!rig_is_iwarp())
		ASSERT_EQ(0, system("cd /sys/class/infiniband/rxe0/ports/1/gids;"
				    "until grep -qs fd00:0009 [0-3]; do sleep 0.1; done"));
	ASSERT_TRUE(rig_pair_open(&pair, "fd00:9::1"));
	EXPECT_TRUE(echoes(&pair));
	rig_pair_close(&pair);
}

TEST_F(link, mappings_are_only_as_documented)
{
	int fd = self->pair.fd;
	void *inbox = rig_map(fd, PROT_READ, MAP_SHARED, VGPU_MMAP_INBOX);

	ASSERT_NE(MAP_FAILED, inbox);
	EXPECT_EQ(EACCES, ERRNO_OF(mprotect(inbox, 4096, PROT_READ | PROT_WRITE)));
	EXPECT_EQ(EPERM, ERRNO_OF(rig_map(fd, PROT_WRITE, MAP_SHARED, VGPU_MMAP_INBOX)));
	EXPECT_EQ(EINVAL, ERRNO_OF(rig_map(fd, PROT_READ, MAP_PRIVATE, VGPU_MMAP_OUTBOX)));
	EXPECT_EQ(EINVAL, ERRNO_OF(rig_map(fd, PROT_READ, MAP_SHARED, 4096)));
	EXPECT_EQ(EINVAL, ERRNO_OF(mmap(NULL, 4 * MIB, PROT_READ, MAP_SHARED, fd, 0)));
}

TEST_F(link, doorbell_refuses_a_tail_past_the_ring)
{
	struct vgpu_area *outbox = rig_map(self->pair.fd, PROT_WRITE, MAP_SHARED, VGPU_MMAP_OUTBOX);

	ASSERT_NE(MAP_FAILED, outbox);
	outbox->cursors.tail = VGPU_RING_SIZE + 1;
	EXPECT_EQ(EINVAL, ERRNO_OF(ioctl(self->pair.fd, VGPU_IOC_DOORBELL)));
	outbox->cursors.tail = -1;
	EXPECT_EQ(EINVAL, ERRNO_OF(ioctl(self->pair.fd, VGPU_IOC_DOORBELL)));
	EXPECT_TRUE(echoes(&self->pair));
}

TEST_F(link, worker_refuses_a_head_past_its_tail)
{
	struct vgpu_area *outbox = rig_map(self->pair.fd, PROT_WRITE, MAP_SHARED, VGPU_MMAP_OUTBOX);
	char byte;

	ASSERT_NE(MAP_FAILED, outbox);
	outbox->cursors.head = 100;
	ASSERT_EQ(0, rig_send(self->pair.client, "x", 1));
	ASSERT_EQ(0, rig_receive(self->pair.worker, &byte, 1));
	EXPECT_EQ(-EPROTO, rig_send(self->pair.worker, "x", 1));
}

TEST_F(link, forked_child_gets_nothing_and_harms_nothing)
{
	void *inbox = rig_map(self->pair.fd, PROT_READ, MAP_SHARED, VGPU_MMAP_INBOX);
	struct vgpu_link *client = self->pair.client;
	pid_t child = fork();

	if (!child) {
		bool refused = ERRNO_OF(msync(inbox, 4096, MS_ASYNC)) == ENOMEM &&
			       ERRNO_OF(ioctl(self->pair.fd, VGPU_IOC_DOORBELL)) == EPERM &&
			       ERRNO_OF(ioctl(self->pair.fd, VGPU_IOC_DISCONNECT)) == EPERM &&
			       ERRNO_OF(rig_map(self->pair.fd, PROT_READ, MAP_SHARED, 0)) == EPERM;

		client->ops->abandon(client);
		self->pair.worker->ops->abandon(self->pair.worker);
		_exit(!refused || !rig_send(client, "x", 1));
	}
	EXPECT_EQ(0, rig_wait(child));
	EXPECT_EQ(0, system("true"));
	EXPECT_TRUE(echoes(&self->pair));
}

static void expect_last_words(struct __test_metadata *_metadata, struct vgpu_link **from,
			      struct vgpu_link *to)
{
	char text[4];

	ASSERT_EQ(0, rig_send(*from, "bye", 4));
	(*from)->ops->destroy(*from);
	*from = NULL;
	ASSERT_EQ(0, rig_receive(to, text, 4));
	EXPECT_STREQ("bye", text);
	EXPECT_EQ(-ECONNRESET, rig_receive(to, text, 1));
	EXPECT_EQ(-ECONNRESET, rig_send(to, text, 1));
}

TEST_F(link, last_words_of_the_client_arrive)
{
	expect_last_words(_metadata, &self->pair.client, self->pair.worker);
	EXPECT_EQ(0, rig_list(self->pair.index).counter[VGPU_ATTR_CONNECTIONS]);
}

TEST_F(link, last_words_of_the_worker_arrive)
{
	expect_last_words(_metadata, &self->pair.worker, self->pair.client);
	EXPECT_TRUE(rig_counter_reaches(self->pair.index, VGPU_ATTR_CONNECTIONS, 0));
}

/* Leaves one thread waiting for room and another for bytes. */
static void block_on(struct vgpu_link *link, struct flow flows[2])
{
	flow_start(&flows[0], link, true, 1);
	flow_start(&flows[1], link, false, 2);
	usleep(300000);
}

static void expect_shutdown_to_unblock(struct __test_metadata *_metadata, struct vgpu_link *link)
{
	struct flow flows[2];

	block_on(link, flows);
	link->ops->shutdown(link);
	link->ops->shutdown(link);
	EXPECT_EQ(-ESHUTDOWN, flow_finish(&flows[0]));
	EXPECT_EQ(-ESHUTDOWN, flow_finish(&flows[1]));
	EXPECT_EQ(-ESHUTDOWN, rig_send(link, "x", 1));
}

TEST_F(link, shutdown_unblocks_the_client)
{
	expect_shutdown_to_unblock(_metadata, self->pair.client);
}

TEST_F(link, shutdown_unblocks_the_worker)
{
	expect_shutdown_to_unblock(_metadata, self->pair.worker);
}

TEST_F(link, detach_fails_the_waiters_and_leaves_the_mapping)
{
	volatile uint8_t *outbox = rig_map(self->pair.fd, PROT_WRITE, MAP_SHARED, VGPU_MMAP_OUTBOX);
	struct flow flows[2];

	block_on(self->pair.client, flows);
	ASSERT_EQ(0, rig_detach(self->pair.index));
	EXPECT_EQ(-ENODEV, flow_finish(&flows[0]));
	EXPECT_EQ(-ENODEV, flow_finish(&flows[1]));
	EXPECT_TRUE(poll_now(self->pair.fd) & POLLHUP);
	outbox[sizeof(struct vgpu_area) - 1] = 7;
	EXPECT_EQ(7, outbox[sizeof(struct vgpu_area) - 1]);
	flow_start(&flows[0], self->pair.worker, false, 1);
	EXPECT_EQ(-ECONNRESET, flow_finish(&flows[0]));
}

TEST_F(link, a_mapping_alone_keeps_the_module_loaded)
{
	volatile uint8_t *outbox = rig_map(self->pair.fd, PROT_WRITE, MAP_SHARED, VGPU_MMAP_OUTBOX);

	self->pair.client->ops->destroy(self->pair.client);
	self->pair.client = NULL;
	ASSERT_EQ(0, rig_detach(self->pair.index));
	EXPECT_EQ(EWOULDBLOCK, ERRNO_OF(syscall(SYS_delete_module, "vgpu", O_NONBLOCK)));
	outbox[sizeof(struct vgpu_area) - 1] = 7;
	EXPECT_EQ(7, outbox[sizeof(struct vgpu_area) - 1]);
}

TEST_HARNESS_MAIN
