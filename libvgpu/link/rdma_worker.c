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
#include <unistd.h>

#include "base/util.h"
#include "link/rdma_ring.h"

/* In flight. A batch is up to two writes of bytes, as the ring wraps, and one of cursors. */
#define MAX_BATCHES 64
#define BATCH_WRS 3
#define MAX_MOVES 16
#define SEND_DEPTH (MAX_BATCHES * BATCH_WRS + MAX_MOVES)

#define LINGER_NS NSEC_PER_SEC

enum request {
	REQUEST_BYTES,
	REQUEST_BATCH,
	REQUEST_MOVE,
	REQUEST_WAKE,
};

struct vgpu_region {
	struct ibv_mr *mr;
};

struct position {
	uint32_t tail;
	uint32_t head;
};

struct worker {
	struct vgpu_ring ring;
	struct rdma_cm_id *id;
	struct ibv_pd *pd;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_mr *outbox;
	struct ibv_mr *inbox;
	uint64_t peer_address;
	uint32_t peer_key;
	uint64_t first_wake_deadline;
	int ended_fd; /* readable for good once error is set */
	pthread_t monitor;
	bool has_monitor;

	pthread_mutex_t lock; /* guards the rest */
	pthread_cond_t changed;
	int error;
	bool has_sleeper;
	struct position wanted;
	struct position sent;
	struct vgpu_wakes wakes;
	unsigned int batches;
	uint64_t moves_posted;
	uint64_t moves_done; /* a send queue completes in order */
};

struct batch {
	struct ibv_send_wr wrs[BATCH_WRS];
	struct ibv_sge sges[BATCH_WRS];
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

static int post_receive(struct worker *worker)
{
	struct ibv_recv_wr wr = { .wr_id = REQUEST_WAKE }, *refused;

	return -ibv_post_recv(worker->id->qp, &wr, &refused);
}

static struct ibv_send_wr *batch_add(struct batch *batch, const struct worker *worker,
				     const void *source, uint32_t length, size_t offset)
{
	unsigned int i = batch->count++;

	batch->sges[i] = (struct ibv_sge){ (uintptr_t)source, length, worker->outbox->lkey };
	batch->wrs[i] = (struct ibv_send_wr){
		.wr_id = REQUEST_BYTES,
		.sg_list = &batch->sges[i],
		.num_sge = 1,
		.opcode = IBV_WR_RDMA_WRITE,
		.wr.rdma = { worker->peer_address + offset, worker->peer_key },
	};
	if (i)
		batch->wrs[i - 1].next = &batch->wrs[i];
	return &batch->wrs[i];
}

static void post_batch(struct worker *worker, bool wake)
{
	struct vgpu_cursors cursors = { htole64(vgpu_cursor_pack(worker->wanted.tail)),
					htole64(vgpu_cursor_pack(worker->wanted.head)) };
	struct batch batch = { .count = 0 };
	struct ibv_send_wr *last;

	for (uint32_t tail = worker->sent.tail; tail != worker->wanted.tail;) {
		uint32_t start = tail % VGPU_RING_SIZE;
		uint32_t length = MIN(worker->wanted.tail - tail, VGPU_RING_SIZE - start);

		batch_add(&batch, worker, &worker->ring.outbox->ring[start], length,
			  offsetof(struct vgpu_area, ring) + start);
		tail += length;
	}
	last = batch_add(&batch, worker, &cursors, sizeof(cursors), 0);
	last->wr_id = REQUEST_BATCH;
	last->send_flags = IBV_SEND_SIGNALED | IBV_SEND_INLINE;
	if (wake) {
		last->opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
		last->imm_data = htobe32(worker->wakes.reported);
	}
	worker->sent = worker->wanted;
	worker->batches++;
	post(worker, batch.wrs);
}

static bool has_moved(const struct worker *worker)
{
	return worker->wanted.tail != worker->sent.tail || worker->wanted.head != worker->sent.head;
}

static bool is_greeted(struct worker *worker, uint64_t unused)
{
	return !worker->first_wake_deadline;
}

static void push(struct worker *worker, bool heartbeat)
{
	bool moved = has_moved(worker), wake;

	if (worker->error || !is_greeted(worker, 0) || worker->batches == MAX_BATCHES)
		return;
	worker->wakes.due |= moved;
	wake = vgpu_wakes_spend(&worker->wakes);
	if (moved || wake || heartbeat)
		post_batch(worker, wake);
}

static void complete(struct worker *worker, const struct ibv_wc *wc)
{
	if (wc->wr_id == REQUEST_BATCH)
		worker->batches--;
	if (wc->status != IBV_WC_SUCCESS) {
		fail(worker, wc->status == IBV_WC_RETRY_EXC_ERR ? -ETIMEDOUT : -ECONNRESET);
	} else if (wc->wr_id == REQUEST_MOVE) {
		worker->moves_done++;
	} else if (wc->wr_id == REQUEST_WAKE) {
		if (wc->opcode != IBV_WC_RECV_RDMA_WITH_IMM || post_receive(worker))
			fail(worker, -ECONNRESET);
		worker->first_wake_deadline = 0;
		worker->wakes.taken++;
		worker->wakes.credited = be32toh(wc->imm_data);
	}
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
	push(worker, false);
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

static bool is_announced(struct worker *worker, uint64_t unused)
{
	return !has_moved(worker) && !worker->wakes.due;
}

/* It waits for room and credit, since no other thread need be reaping when they come. */
static int worker_doorbell(struct vgpu_ring *ring)
{
	struct worker *worker = worker_of(&ring->link);
	int err;

	pthread_mutex_lock(&worker->lock);
	worker->wanted.tail = vgpu_cursor_load(&ring->outbox->cursors.tail, worker->wanted.tail);
	worker->wanted.head = vgpu_cursor_load(&ring->outbox->cursors.head, worker->wanted.head);
	/* Only a client that reports bytes as read before they were sent can bring this about. */
	if (worker->wanted.tail - worker->sent.tail > VGPU_RING_SIZE)
		fail(worker, -EPROTO);
	push(worker, false);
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

static bool can_move(struct worker *worker, uint64_t unused)
{
	return worker->moves_posted - worker->moves_done < MAX_MOVES;
}

static bool is_moved(struct worker *worker, uint64_t ticket)
{
	return worker->moves_done >= ticket;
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
	pthread_mutex_lock(&worker->lock);
	err = wait_until(worker, can_move, 0);
	if (!err) {
		post(worker, &wr);
		err = wait_until(worker, is_moved, ++worker->moves_posted);
	}
	pthread_mutex_unlock(&worker->lock);
	return err;
}

static int worker_region_open(struct vgpu_link *link, void *address, size_t length,
			      struct vgpu_region **result)
{
	struct vgpu_region *region = malloc(sizeof(*region));

	if (!region)
		return -ENOMEM;
	region->mr = ibv_reg_mr(worker_of(link)->pd, address, length, IBV_ACCESS_LOCAL_WRITE);
	if (!region->mr) {
		int err = -errno;

		free(region);
		return err;
	}
	*result = region;
	return 0;
}

static void worker_region_close(struct vgpu_link *link, struct vgpu_region *region)
{
	ibv_dereg_mr(region->mr);
	free(region);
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

	while (worker->error == -ESHUTDOWN && worker->batches && vgpu_now_ns() < deadline) {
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
		if (err)
			fail(worker, err);
		if (!is_greeted(worker, 0) && vgpu_now_ns() > worker->first_wake_deadline)
			fail(worker, -ETIMEDOUT);
		push(worker, true);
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

static void area_close(struct ibv_mr *mr)
{
	void *area = mr->addr;

	ibv_dereg_mr(mr);
	munmap(area, sizeof(struct vgpu_area));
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
	if (worker->inbox)
		area_close(worker->inbox);
	if (worker->outbox)
		area_close(worker->outbox);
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
	.shutdown = worker_shutdown,
	.abandon = worker_abandon,
	.destroy = worker_destroy,
	.region_open = worker_region_open,
	.region_close = worker_region_close,
	.window_move = worker_window_move,
};

static int area_open(struct worker *worker, unsigned int access, struct ibv_mr **mr)
{
	void *area = mmap(NULL, sizeof(struct vgpu_area), PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int err;

	if (area == MAP_FAILED)
		return -errno;
	*mr = ibv_reg_mr(worker->pd, area, sizeof(struct vgpu_area), access);
	if (*mr)
		return 0;
	err = -errno;
	munmap(area, sizeof(struct vgpu_area));
	return err;
}

static int create_queues(struct worker *worker)
{
	struct ibv_context *adapter = worker->id->verbs;
	struct ibv_qp_init_attr attr = {
		.cap = { .max_send_wr = SEND_DEPTH,
			 .max_recv_wr = VGPU_WAKE_CREDITS,
			 .max_send_sge = 1,
			 .max_recv_sge = 1,
			 .max_inline_data = sizeof(struct vgpu_cursors) },
		.qp_type = IBV_QPT_RC,
	};
	int err = 0;

	worker->ended_fd = eventfd(0, EFD_CLOEXEC);
	if (worker->ended_fd < 0)
		return -errno;
	worker->pd = ibv_alloc_pd(adapter);
	if (!worker->pd)
		return -errno;
	worker->channel = ibv_create_comp_channel(adapter);
	if (!worker->channel || fcntl(worker->channel->fd, F_SETFL, O_NONBLOCK))
		return -errno;
	worker->cq = ibv_create_cq(adapter, SEND_DEPTH + VGPU_WAKE_CREDITS, NULL, worker->channel,
				   getpid() % adapter->num_comp_vectors);
	if (!worker->cq)
		return -errno;
	attr.send_cq = worker->cq;
	attr.recv_cq = worker->cq;
	if (rdma_create_qp(worker->id, worker->pd, &attr))
		return -errno;
	for (int i = 0; i < VGPU_WAKE_CREDITS && !err; i++)
		err = post_receive(worker);
	return err;
}

static int create_areas(struct worker *worker)
{
	int err = area_open(worker, IBV_ACCESS_LOCAL_WRITE, &worker->outbox);

	if (!err)
		err = area_open(worker, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
				&worker->inbox);
	if (err)
		return err;
	worker->ring.outbox = worker->outbox->addr;
	worker->ring.inbox = worker->inbox->addr;
	return 0;
}

static int accept_request(struct worker *worker, const uint8_t token[VGPU_TOKEN_SIZE])
{
	struct vgpu_hello hello = {
		.magic = htole32(VGPU_RDMA_MAGIC),
		.version = htole32(VGPU_RDMA_VERSION),
		.address = htole64((uintptr_t)worker->inbox->addr),
		.key = htole32(worker->inbox->rkey),
	};
	struct rdma_conn_param param = {
		.private_data = &hello,
		.private_data_len = sizeof(hello),
		.initiator_depth = RDMA_MAX_INIT_DEPTH,
	};
	uint8_t timeout = VGPU_ACK_TIMEOUT;

	memcpy(hello.token, token, VGPU_TOKEN_SIZE);
	if (rdma_set_option(worker->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
			    sizeof(timeout)))
		return -errno;
	return rdma_accept(worker->id, &param) ? -errno : 0;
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

static int establish(struct worker *worker, const uint8_t token[VGPU_TOKEN_SIZE])
{
	int err = create_queues(worker);

	if (!err)
		err = create_areas(worker);
	if (!err)
		err = accept_request(worker, token);
	if (!err)
		err = start_monitor(worker);
	return err ?: lock_and_wait(worker, is_greeted, 0);
}

int vgpu_rdma_worker_start(struct rdma_cm_id *id, const struct vgpu_hello *hello,
			   const uint8_t token[VGPU_TOKEN_SIZE], uint64_t deadline_ns,
			   struct vgpu_link **link)
{
	struct worker *worker = malloc(sizeof(*worker));
	int err;

	if (!worker) {
		release_request(id);
		return -ENOMEM;
	}
	*worker = (struct worker){
		.ring = { .link.ops = &worker_ops,
			  .doorbell = worker_doorbell,
			  .sleep = worker_sleep },
		.id = id,
		.peer_address = le64toh(hello->address),
		.peer_key = le32toh(hello->key),
		.first_wake_deadline = deadline_ns,
		.ended_fd = -1,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	err = establish(worker, token);
	/* A client may have come, spoken and gone already, and its bytes are still to be read. */
	if (err && !is_greeted(worker, 0)) {
		worker_destroy(&worker->ring.link);
		return err;
	}
	*link = &worker->ring.link;
	return 0;
}
