// SPDX-License-Identifier: MIT
/*
 * The worker's end of the RDMA link.
 *
 * Whichever thread needs a completion reaps for all. Of the threads that wait, one sleeps on the
 * completion channel and the others on a condition, so a lone receiver is woken directly. A monitor
 * thread sends the heartbeats and hears of the disconnect.
 */
#include "link/rdma_worker.h"

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#include "base/util.h"
#include "link/rdma_ring.h"

#define LINGER_NS NSEC_PER_SEC

enum request {
	REQUEST_BYTES,
	REQUEST_GROUP,
	REQUEST_MOVE,
	REQUEST_NOTICE,
};

struct vgpu_region {
	struct ibv_mr *mr;
	LIST_ENTRY(vgpu_region) others; /* if it is a window */
};

/* The client can write to no part of it but the inbox's ring and, on iWARP, the notices. */
struct memory {
	struct vgpu_area outbox;
	struct vgpu_area inbox;
	struct {
		struct vgpu_notice incoming[VGPU_CREDITS];
		struct vgpu_notice outgoing[VGPU_CREDITS];
		uint8_t ignored; /* what await_writes() reads */
	} notices;		 /* each is used in turn */
};

struct worker {
	struct vgpu_ring ring;
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct memory *memory;
	struct ibv_mr *outbox;
	struct ibv_mr *inbox;
	struct ibv_mr *notices;
	uint64_t peer_address;
	uint32_t peer_key;
	struct vgpu_send_shares sends;
	uint32_t receives;
	uint32_t inline_size;
	uint64_t greeting_deadline;
	struct vgpu_link *tls; /* looked at only until the greeting */
	int ended_fd;	       /* readable for good once error is set */
	pthread_t monitor;
	bool has_monitor;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	int error;
	bool has_sleeper;
	struct vgpu_cursors wanted;
	struct vgpu_cursors sent;
	struct vgpu_credits credits;
	unsigned int groups;  /* that await their completion */
	unsigned int batches; /* in the group that is still open */
	LIST_HEAD(, vgpu_region) windows;
	uint64_t moves_posted;
	uint64_t moves_done; /* they complete in order: see can_move() */
};

struct batch {
	struct ibv_send_wr wrs[VGPU_BATCH_WRS];
	struct ibv_sge sges[VGPU_BATCH_WRS];
	unsigned int count;
};

typedef bool condition_fn(struct worker *worker, uint64_t argument);

static struct worker *worker_of(struct vgpu_link *link)
{
	return container_of(link, struct worker, ring.link);
}

/* This and the functions down to wait_until() need the lock. */
static void fail(struct worker *worker, int error)
{
	if (worker->error)
		return;
	worker->error = error;
	eventfd_write(worker->ended_fd, 1);
	pthread_cond_broadcast(&worker->changed);
}

static void post(struct worker *worker, struct ibv_send_wr *wr)
{
	struct ibv_send_wr *refused;

	if (ibv_post_send(worker->id->qp, wr, &refused))
		fail(worker, -ECONNRESET);
}

static int post_receive(struct worker *worker, uint32_t count)
{
	struct ibv_sge sink = { (uintptr_t)&worker->memory->notices.incoming[count % VGPU_CREDITS],
				sizeof(struct vgpu_notice), worker->notices->lkey };
	struct ibv_recv_wr wr = { .wr_id = REQUEST_NOTICE, .sg_list = &sink, .num_sge = 1 };
	struct ibv_recv_wr *refused;

	return -ibv_post_recv(worker->id->qp, &wr, &refused);
}

/* Adds a write to the client's inbox, at @start. */
static struct ibv_send_wr *batch_add(struct batch *batch, const struct worker *worker,
				     const struct ibv_mr *mr, const void *source, uint32_t length,
				     uint32_t start)
{
	unsigned int i = batch->count++;

	batch->sges[i] = (struct ibv_sge){ (uintptr_t)source, length, mr->lkey };
	batch->wrs[i] = (struct ibv_send_wr){
		.wr_id = REQUEST_BYTES,
		.sg_list = &batch->sges[i],
		.num_sge = length ? 1 : 0,
		.opcode = IBV_WR_RDMA_WRITE,
		.send_flags = length && length <= worker->inline_size ? IBV_SEND_INLINE : 0,
		.wr.rdma = { worker->peer_address + start, worker->peer_key },
	};
	if (i)
		batch->wrs[i - 1].next = &batch->wrs[i];
	return &batch->wrs[i];
}

static void batch_post(struct batch *batch, struct worker *worker, bool ends_group)
{
	struct ibv_send_wr *last = &batch->wrs[batch->count - 1];

	if (++worker->batches == worker->sends.group_batches || ends_group) {
		last->wr_id = REQUEST_GROUP;
		last->send_flags |= IBV_SEND_SIGNALED;
		worker->batches = 0;
		worker->groups++;
	}
	post(worker, batch->wrs);
}

/* The send queue holds fewer notices than there are slots, so the adapter is done with this one. */
static void post_news(struct worker *worker)
{
	struct memory *memory = worker->memory;
	struct vgpu_notice *notice = &memory->notices.outgoing[worker->credits.sent % VGPU_CREDITS];
	struct batch batch = { .count = 0 };

	*notice = (struct vgpu_notice){ .tail = htole32(worker->wanted.tail),
					.head = htole32(worker->wanted.head),
					.taken = htole32(worker->credits.reported) };
	for (uint32_t tail = worker->sent.tail; tail != worker->wanted.tail;) {
		uint32_t start = tail % VGPU_RING_SIZE;
		uint32_t length = MIN(worker->wanted.tail - tail, VGPU_RING_SIZE - start);

		batch_add(&batch, worker, worker->outbox, &memory->outbox.ring[start], length,
			  start);
		tail += length;
	}
	batch_add(&batch, worker, worker->notices, notice, sizeof(*notice), 0)->opcode =
		IBV_WR_SEND;
	worker->sent = worker->wanted;
	batch_post(&batch, worker, false);
}

static bool is_announced(struct worker *worker, uint64_t unused)
{
	return worker->wanted.tail == worker->sent.tail && worker->wanted.head == worker->sent.head;
}

static bool is_greeted(struct worker *worker, uint64_t unused)
{
	return !worker->greeting_deadline;
}

/* An open group always has room, so a completion is on its way whenever there is none. */
static bool can_post(struct worker *worker)
{
	return !worker->error && is_greeted(worker, 0) && worker->groups < worker->sends.groups;
}

static void push(struct worker *worker)
{
	if (can_post(worker) && vgpu_credits_spend(&worker->credits, !is_announced(worker, 0)))
		post_news(worker);
}

/* Ends the open group with a write of no bytes, which the peer's adapter must answer. */
static void beat(struct worker *worker)
{
	struct batch batch = { .count = 0 };

	batch_add(&batch, worker, worker->outbox, NULL, 0, 0);
	batch_post(&batch, worker, true);
}

/* Receives complete in the order of their posting, so the count of them gives the slot. */
static void take_notice(struct worker *worker, const struct ibv_wc *wc)
{
	struct vgpu_cursors *peer = &worker->memory->inbox.cursors;
	uint32_t count = worker->credits.taken++;
	struct vgpu_notice notice = worker->memory->notices.incoming[count % VGPU_CREDITS];

	if (wc->opcode != IBV_WC_RECV || wc->byte_len != sizeof(notice) ||
	    !vgpu_count_is_within(worker->credits.returned, le32toh(notice.taken),
				  worker->credits.sent)) {
		fail(worker, -EPROTO);
		return;
	}
	vgpu_cursor_store(&peer->tail, le32toh(notice.tail));
	vgpu_cursor_store(&peer->head, le32toh(notice.head));
	worker->credits.returned = le32toh(notice.taken);
	worker->greeting_deadline = 0;
	if (post_receive(worker, count + worker->receives))
		fail(worker, -ECONNRESET);
}

static void complete(struct worker *worker, const struct ibv_wc *wc)
{
	if (wc->wr_id == REQUEST_GROUP)
		worker->groups--;
	if (wc->status != IBV_WC_SUCCESS)
		fail(worker, wc->status == IBV_WC_RETRY_EXC_ERR ? -ETIMEDOUT : -ECONNRESET);
	else if (wc->wr_id == REQUEST_MOVE)
		worker->moves_done++;
	else if (wc->wr_id == REQUEST_NOTICE)
		take_notice(worker, wc);
}

/* Takes all completions, and posts what they made room for. Returns whether there were any. */
static bool reap(struct worker *worker)
{
	struct ibv_wc wcs[16];
	bool any = false;
	int count;

	while ((count = ibv_poll_cq(worker->cq, ARRAY_SIZE(wcs), wcs)) > 0) {
		for (int i = 0; i < count; i++)
			complete(worker, &wcs[i]);
		any = true;
	}
	if (count < 0)
		fail(worker, -ECONNRESET);
	push(worker);
	if (any)
		pthread_cond_broadcast(&worker->changed);
	return any;
}

/* The queue is armed under the lock, so its next completion ends the sleep, whoever reaps it. */
static void sleep_on_channel(struct worker *worker)
{
	struct pollfd fds[] = { { .fd = worker->channel->fd, .events = POLLIN },
				{ .fd = worker->ended_fd, .events = POLLIN } };
	struct ibv_cq *cq;
	void *context;

	if (ibv_req_notify_cq(worker->cq, 0))
		fail(worker, -ECONNRESET);
	if (reap(worker))
		return;
	worker->has_sleeper = true;
	pthread_mutex_unlock(&worker->lock);
	if (poll(fds, ARRAY_SIZE(fds), -1) > 0 && fds[0].revents &&
	    !ibv_get_cq_event(worker->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	pthread_mutex_lock(&worker->lock);
	worker->has_sleeper = false;
	pthread_cond_broadcast(&worker->changed);
}

static int wait_until(struct worker *worker, condition_fn *condition, uint64_t argument)
{
	for (reap(worker); !worker->error && !condition(worker, argument); reap(worker)) {
		if (worker->has_sleeper)
			pthread_cond_wait(&worker->changed, &worker->lock);
		else
			sleep_on_channel(worker);
	}
	return worker->error;
}

static void worker_refresh(struct vgpu_ring *ring)
{
	struct worker *worker = worker_of(&ring->link);

	if (pthread_mutex_trylock(&worker->lock))
		return;
	reap(worker);
	pthread_mutex_unlock(&worker->lock);
}

/* It waits for room and credit, since no other thread need be reaping when they come. */
static int worker_doorbell(struct vgpu_ring *ring)
{
	struct worker *worker = worker_of(&ring->link);
	int err;

	pthread_mutex_lock(&worker->lock);
	worker->wanted.tail = vgpu_cursor_load(&ring->outbox->cursors.tail);
	worker->wanted.head = vgpu_cursor_load(&ring->outbox->cursors.head);
	/* Only a client that reports bytes as read before they were sent can bring this about. */
	if (worker->wanted.tail - worker->sent.tail > VGPU_RING_SIZE)
		fail(worker, -EPROTO);
	push(worker);
	err = wait_until(worker, is_announced, 0);
	pthread_mutex_unlock(&worker->lock);
	return err;
}

static bool ring_has(struct worker *worker, uint64_t need)
{
	return vgpu_ring_has(&worker->ring, need);
}

static int lock_and_wait(struct worker *worker, condition_fn *condition, uint64_t argument)
{
	int err;

	pthread_mutex_lock(&worker->lock);
	err = wait_until(worker, condition, argument);
	pthread_mutex_unlock(&worker->lock);
	return err;
}

static int worker_sleep(struct vgpu_ring *ring, enum vgpu_ring_need need)
{
	return lock_and_wait(worker_of(&ring->link), ring_has, need);
}

static bool is_iwarp(const struct worker *worker)
{
	return worker->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP;
}

/* Soft-iWARP completes a write ahead of an earlier read, which would then pass for done. */
static bool can_move(struct worker *worker, uint64_t unused)
{
	return worker->moves_posted - worker->moves_done <
	       (is_iwarp(worker) ? 1 : worker->sends.window_wrs);
}

static bool is_moved(struct worker *worker, uint64_t ticket)
{
	return worker->moves_done >= ticket;
}

/* For memory that this end reads into. On iWARP, the answer to a read comes as a write. */
static int sink_rights(const struct worker *worker)
{
	return is_iwarp(worker) ? IBV_ACCESS_REMOTE_WRITE : 0;
}

static int move(struct worker *worker, struct ibv_send_wr *wr)
{
	int err;

	pthread_mutex_lock(&worker->lock);
	err = wait_until(worker, can_move, 0);
	if (!err) {
		post(worker, wr);
		err = wait_until(worker, is_moved, ++worker->moves_posted);
	}
	pthread_mutex_unlock(&worker->lock);
	return err;
}

/* On iWARP, a write completes when it has left. A later read is answered once it has arrived. */
static int await_writes(struct worker *worker)
{
	struct ibv_sge sink = { (uintptr_t)&worker->memory->notices.ignored, 1,
				worker->notices->lkey };

	return move(worker,
		    &(struct ibv_send_wr){ .wr_id = REQUEST_MOVE,
					   .sg_list = &sink,
					   .num_sge = 1,
					   .opcode = IBV_WR_RDMA_READ,
					   .send_flags = IBV_SEND_SIGNALED,
					   .wr.rdma = { worker->peer_address, worker->peer_key } });
}

static int worker_window_move(struct vgpu_link *link, const struct vgpu_window *window,
			      enum vgpu_access access, struct vgpu_region *region, void *buffer)
{
	struct ibv_sge sge = { (uintptr_t)buffer, window->length, region->mr->lkey };
	struct ibv_send_wr wr = {
		.wr_id = REQUEST_MOVE,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = access == VGPU_WORKER_READS ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
		.send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = { window->address, window->key },
	};
	size_t offset = (uintptr_t)buffer - (uintptr_t)region->mr->addr;
	struct worker *worker = worker_of(link);
	int err;

	/* Some adapters take a length of zero for 2 GiB. */
	if (!sge.length || sge.length > VGPU_WINDOW_MAX || offset > region->mr->length ||
	    sge.length > region->mr->length - offset)
		return -EINVAL;
	err = move(worker, &wr);
	return !err && access == VGPU_WORKER_WRITES && is_iwarp(worker) ? await_writes(worker)
									: err;
}

/*
 * Only completions tell that bytes have come, so their order on the bus does not matter. An adapter
 * or a kernel that cannot relax it ignores the wish.
 */
static struct ibv_mr *register_memory(struct worker *worker, void *address, size_t length,
				      unsigned int rights)
{
	return ibv_reg_mr(worker->pd, address, length,
			  IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING | rights);
}

static int register_region(struct vgpu_link *link, void *address, size_t length, int rights,
			   struct vgpu_region **result)
{
	struct vgpu_region *region = malloc(sizeof(*region));

	if (!region)
		return -ENOMEM;
	region->mr = register_memory(worker_of(link), address, length, rights);
	if (!region->mr) {
		int err = -errno;

		free(region);
		return err;
	}
	*result = region;
	return 0;
}

static int worker_region_open(struct vgpu_link *link, void *address, size_t length,
			      struct vgpu_region **result)
{
	return register_region(link, address, length, sink_rights(worker_of(link)), result);
}

static void worker_region_close(struct vgpu_link *link, struct vgpu_region *region)
{
	ibv_dereg_mr(region->mr);
	free(region);
}

/* For another worker, which only writes. */
static int worker_window_open(struct vgpu_link *link, void *address, size_t length,
			      enum vgpu_access access, struct vgpu_window *window)
{
	struct worker *worker = worker_of(link);
	struct vgpu_region *region = NULL;

	if (access != VGPU_WORKER_WRITES || length > UINT32_MAX)
		return -EINVAL;
	register_region(link, address, length, IBV_ACCESS_REMOTE_WRITE, &region);
	if (!region)
		return -ENOMEM;
	*window = (struct vgpu_window){ .address = (uintptr_t)address,
					.length = length,
					.key = region->mr->rkey };
	pthread_mutex_lock(&worker->lock);
	LIST_INSERT_HEAD(&worker->windows, region, others);
	pthread_mutex_unlock(&worker->lock);
	return 0;
}

static void worker_window_close(struct vgpu_link *link, const struct vgpu_window *window)
{
	struct worker *worker = worker_of(link);
	struct vgpu_region *region;

	pthread_mutex_lock(&worker->lock);
	for (region = LIST_FIRST(&worker->windows); region->mr->rkey != window->key;)
		region = LIST_NEXT(region, others);
	LIST_REMOVE(region, others);
	pthread_mutex_unlock(&worker->lock);
	worker_region_close(link, region);
}

/* The connection manager has only one piece of good news for a passive end. */
static int read_cm_event(struct worker *worker)
{
	struct rdma_cm_event *event;
	bool good;

	if (rdma_get_cm_event(worker->id->channel, &event))
		return errno == EAGAIN ? 0 : -ECONNRESET;
	good = event->event == RDMA_CM_EVENT_ESTABLISHED;
	rdma_ack_cm_event(event);
	return good ? 0 : -ECONNRESET;
}

/* Gives what was sent before a shutdown the time to arrive. */
static void linger(struct worker *worker)
{
	uint64_t deadline = vgpu_now_ns() + LINGER_NS;

	if (worker->error != -ESHUTDOWN)
		return;
	if (worker->batches)
		beat(worker);
	while (worker->groups && vgpu_now_ns() < deadline) {
		pthread_mutex_unlock(&worker->lock);
		usleep(200);
		pthread_mutex_lock(&worker->lock);
		reap(worker);
	}
}

static void *monitor(void *argument)
{
	struct worker *worker = argument;
	struct pollfd fds[] = { { .fd = worker->id->channel->fd, .events = POLLIN },
				{ .fd = worker->ended_fd, .events = POLLIN } };

	pthread_mutex_lock(&worker->lock);
	while (!worker->error) {
		int err;

		pthread_mutex_unlock(&worker->lock);
		poll(fds, ARRAY_SIZE(fds), VGPU_HEARTBEAT_MS);
		err = read_cm_event(worker);
		pthread_mutex_lock(&worker->lock);
		reap(worker);
		if (!is_greeted(worker, 0))
			err = vgpu_rdma_check_waiting(worker->tls, worker->greeting_deadline)
				      ?: err;
		if (err)
			fail(worker, err);
		if (can_post(worker))
			beat(worker);
	}
	linger(worker);
	pthread_mutex_unlock(&worker->lock);
	rdma_disconnect(worker->id);
	return NULL;
}

static void worker_shutdown(struct vgpu_link *link)
{
	struct worker *worker = worker_of(link);

	worker->ring.shut_down = true;
	pthread_mutex_lock(&worker->lock);
	fail(worker, -ESHUTDOWN);
	pthread_mutex_unlock(&worker->lock);
}

static void worker_abandon(struct vgpu_link *link)
{
	struct worker *worker = worker_of(link);

	worker->ring.shut_down = true;
	close(worker->ended_fd);
	close(worker->channel->fd);
	close(worker->id->channel->fd);
	close(worker->id->verbs->cmd_fd);
	close(worker->id->verbs->async_fd);
}

static void release_request(struct rdma_cm_id *id)
{
	struct rdma_event_channel *events = id->channel;

	rdma_destroy_id(id);
	rdma_destroy_event_channel(events);
}

static void worker_destroy(struct vgpu_link *link)
{
	struct worker *worker = worker_of(link);

	if (worker->has_monitor) {
		worker_shutdown(link);
		pthread_join(worker->monitor, NULL);
	}
	if (worker->id->qp)
		rdma_destroy_qp(worker->id);
	if (worker->notices)
		ibv_dereg_mr(worker->notices);
	if (worker->inbox)
		ibv_dereg_mr(worker->inbox);
	if (worker->outbox)
		ibv_dereg_mr(worker->outbox);
	if (worker->memory)
		munmap(worker->memory, sizeof(*worker->memory));
	if (worker->cq)
		ibv_destroy_cq(worker->cq);
	if (worker->channel)
		ibv_destroy_comp_channel(worker->channel);
	if (worker->pd)
		ibv_dealloc_pd(worker->pd);
	if (worker->ended_fd >= 0)
		close(worker->ended_fd);
	release_request(worker->id);
	free(worker);
}

static const struct vgpu_link_ops worker_ops = {
	.send = vgpu_ring_send,
	.receive = vgpu_ring_receive,
	.has_bytes = vgpu_ring_has_bytes,
	.shutdown = worker_shutdown,
	.abandon = worker_abandon,
	.destroy = worker_destroy,
	.window_open = worker_window_open,
	.window_close = worker_window_close,
	.region_open = worker_region_open,
	.region_close = worker_region_close,
	.window_move = worker_window_move,
};

/* These four set errno when they fail, and worker_destroy() undoes any part of them. */
static bool create_queue_pair(struct worker *worker, struct ibv_qp_cap wanted)
{
	struct ibv_qp_init_attr attr = {
		.send_cq = worker->cq, .recv_cq = worker->cq, .cap = wanted, .qp_type = IBV_QPT_RC
	};

	/* An adapter that takes less inline either refuses, or grants less. Some take nothing. */
	while (rdma_create_qp(worker->id, worker->pd, &attr)) {
		if (!wanted.max_inline_data)
			return false;
		wanted.max_inline_data /= 2;
		attr.cap = wanted;
	}
	if (attr.cap.max_send_wr < VGPU_MIN_SENDS || attr.cap.max_recv_wr < VGPU_MIN_CREDITS) {
		errno = EOPNOTSUPP;
		return false;
	}
	worker->sends = vgpu_share_sends(MIN(attr.cap.max_send_wr, wanted.max_send_wr));
	worker->receives = MIN(attr.cap.max_recv_wr, wanted.max_recv_wr);
	worker->inline_size = MIN(attr.cap.max_inline_data, wanted.max_inline_data);
	return true;
}

static bool create_queues(struct worker *worker)
{
	struct ibv_context *adapter = worker->id->verbs;
	struct ibv_qp_cap wanted = { .max_send_sge = 1,
				     .max_recv_sge = 1,
				     .max_inline_data = VGPU_INLINE_MAX };
	struct ibv_device_attr limits;
	int depth;

	errno = ibv_query_device(adapter, &limits);
	if (!errno && !limits.max_qp_init_rd_atom)
		errno = EOPNOTSUPP;
	if (errno)
		return false;
	depth = MIN(limits.max_qp_wr, limits.max_cqe / 2);
	wanted.max_send_wr = MIN(depth, VGPU_SENDS);
	wanted.max_recv_wr = MIN(depth, VGPU_CREDITS);

	worker->ended_fd = eventfd(0, EFD_CLOEXEC);
	if (worker->ended_fd < 0)
		return false;
	worker->pd = ibv_alloc_pd(adapter);
	if (!worker->pd)
		return false;
	worker->channel = ibv_create_comp_channel(adapter);
	if (!worker->channel || fcntl(worker->channel->fd, F_SETFL, O_NONBLOCK))
		return false;
	worker->cq = ibv_create_cq(adapter, (int)(wanted.max_send_wr + wanted.max_recv_wr), NULL,
				   worker->channel, getpid() % adapter->num_comp_vectors);
	return worker->cq && create_queue_pair(worker, wanted);
}

static bool create_memory(struct worker *worker)
{
	struct memory *memory = mmap(NULL, sizeof(*memory), PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return false;
	worker->memory = memory;
	worker->ring.outbox = &memory->outbox;
	worker->ring.inbox = &memory->inbox;
	/* Pinned for reading only, an untouched page could be the shared page of zeros. */
	worker->outbox = register_memory(worker, memory->outbox.ring, VGPU_RING_SIZE, 0);
	if (!worker->outbox)
		return false;
	worker->inbox = register_memory(worker, memory->inbox.ring, VGPU_RING_SIZE,
					IBV_ACCESS_REMOTE_WRITE |
						(is_iwarp(worker) ? IBV_ACCESS_REMOTE_READ : 0));
	if (!worker->inbox)
		return false;
	worker->notices = register_memory(worker, &memory->notices, sizeof(memory->notices),
					  sink_rights(worker));
	return worker->notices;
}

/* @step is rdma_accept() or rdma_connect(). */
static bool say_hello(struct worker *worker, const uint8_t token[VGPU_TOKEN_SIZE],
		      __typeof__(rdma_accept) *step)
{
	struct vgpu_hello hello = {
		.magic = htole32(VGPU_RDMA_MAGIC),
		.version = htole32(VGPU_RDMA_VERSION),
		.address = htole64((uintptr_t)worker->inbox->addr),
		.key = htole32(worker->inbox->rkey),
		.receives = htole32(worker->receives),
	};
	struct rdma_conn_param param = {
		.private_data = &hello,
		.private_data_len = sizeof(hello),
		/* These stand for the lesser of what the two ends take. */
		.responder_resources = RDMA_MAX_RESP_RES,
		.initiator_depth = RDMA_MAX_INIT_DEPTH,
		.retry_count = VGPU_RETRY_COUNT,
	};
	uint8_t timeout = VGPU_ACK_TIMEOUT;

	memcpy(hello.token, token, VGPU_TOKEN_SIZE);
	if (rdma_set_option(worker->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			    sizeof(timeout)))
		return false;
	return !step(worker->id, &param);
}

static int start_monitor(struct worker *worker)
{
	sigset_t all, before;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(&worker->monitor, NULL, monitor, worker);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	worker->has_monitor = !err;
	return -err;
}

/* Sets errno when it fails. */
static bool prepare(struct worker *worker, const uint8_t token[VGPU_TOKEN_SIZE],
		    __typeof__(rdma_accept) *step)
{
	if (!create_queues(worker) || !create_memory(worker))
		return false;
	for (uint32_t i = 0; i < worker->receives; i++)
		if ((errno = -post_receive(worker, i)))
			return false;
	return say_hello(worker, token, step);
}

static struct worker *worker_create(struct rdma_cm_id *id, uint64_t deadline_ns)
{
	struct worker *worker = malloc(sizeof(*worker));

	if (!worker) {
		release_request(id);
		return NULL;
	}
	*worker = (struct worker){
		.ring = { .link.ops = &worker_ops,
			  .doorbell = worker_doorbell,
			  .refresh = worker_refresh,
			  .sleep = worker_sleep },
		.id = id,
		.greeting_deadline = deadline_ns,
		.ended_fd = -1,
		.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	return worker;
}

static void take_hello(struct worker *worker, const struct vgpu_hello *hello)
{
	worker->peer_address = le64toh(hello->address);
	worker->peer_key = le32toh(hello->key);
	worker->credits.limit = MIN(worker->receives, le32toh(hello->receives));
}

int vgpu_rdma_worker_start(struct rdma_cm_id *id, const struct vgpu_hello *hello,
			   const uint8_t token[VGPU_TOKEN_SIZE], struct vgpu_link *tls,
			   uint64_t deadline_ns, struct vgpu_link **link)
{
	struct worker *worker = worker_create(id, deadline_ns);
	int err;

	if (!worker)
		return -ENOMEM;
	worker->tls = tls;
	if (prepare(worker, token, rdma_accept)) {
		take_hello(worker, hello);
		err = start_monitor(worker) ?: lock_and_wait(worker, is_greeted, 0);
	} else {
		err = -errno;
	}
	/* A client may have come, spoken and gone already, and its bytes are still to be read. */
	if (err && !is_greeted(worker, 0)) {
		worker_destroy(&worker->ring.link);
		return err;
	}
	*link = &worker->ring.link;
	return 0;
}

int vgpu_rdma_worker_connect(struct rdma_cm_id *id, const struct vgpu_rdma_offer *offer,
			     uint64_t deadline_ns, struct vgpu_link **link)
{
	struct worker *worker = worker_create(id, 0);
	struct vgpu_hello hello;
	int err;

	if (!worker)
		return -ENOMEM;
	if (!prepare(worker, offer->client_token, rdma_connect)) {
		err = -errno;
	} else if (!(err = vgpu_rdma_await_hello(id, offer->worker_token, deadline_ns, &hello))) {
		take_hello(worker, &hello);
		vgpu_credits_spend(&worker->credits, true);
		post_news(worker);
		err = worker->error ?: start_monitor(worker);
	}
	if (err)
		worker_destroy(&worker->ring.link);
	else
		*link = &worker->ring.link;
	return err;
}
