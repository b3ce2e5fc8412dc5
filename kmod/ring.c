// SPDX-License-Identifier: GPL-2.0
/*
 * The two byte rings; uapi/vgpu_wire.h has the protocol.
 *
 * Events only note what is wanted. vgpu_ring_push() posts as much of it as there is room and credit
 * for, and runs again whenever either grows, so no caller ever waits.
 */
#include "conn.h"
#include "trace.h"

#define VGPU_NOTICES_SIZE (VGPU_CREDITS * sizeof(struct vgpu_notice))

/* Requests that are posted together. */
struct vgpu_batch {
	struct ib_rdma_wr wrs[VGPU_BATCH_WRS];
	struct ib_sge sges[VGPU_BATCH_WRS];
	unsigned int count;
};

static struct vgpu_cursors *vgpu_box_cursors(const struct vgpu_box *box)
{
	return page_address(box->pages[0]);
}

static struct ib_sge vgpu_notice_sge(const struct vgpu_conn *conn,
				     const struct vgpu_notices *notices, u32 count)
{
	return (struct ib_sge){
		.addr = notices->dma + count % VGPU_CREDITS * sizeof(struct vgpu_notice),
		.length = sizeof(struct vgpu_notice),
		.lkey = conn->pd->local_dma_lkey,
	};
}

/* Adds a write to the peer's inbox, at @start. */
static struct ib_send_wr *vgpu_batch_add(struct vgpu_batch *batch, struct vgpu_ring *ring,
					 struct ib_sge source, u32 start)
{
	unsigned int i = batch->count++;

	batch->sges[i] = source;
	batch->wrs[i] = (struct ib_rdma_wr){
		.wr.opcode = IB_WR_RDMA_WRITE,
		.wr.wr_cqe = &ring->unsignaled_cqe,
		.wr.sg_list = &batch->sges[i],
		.wr.num_sge = source.length ? 1 : 0,
		.remote_addr = ring->peer_address + start,
		.rkey = ring->peer_key,
	};
	if (i)
		batch->wrs[i - 1].wr.next = &batch->wrs[i].wr;
	return &batch->wrs[i].wr;
}

/* The bytes are copied when the batch is posted, so they need no key and no mapping. */
static struct ib_send_wr *vgpu_batch_add_inline(struct vgpu_batch *batch, struct vgpu_ring *ring,
						const void *bytes, u32 length, u32 start)
{
	struct ib_sge source = { .addr = (uintptr_t)bytes, .length = length };
	struct ib_send_wr *wr = vgpu_batch_add(batch, ring, source, start);

	wr->send_flags = IB_SEND_INLINE;
	return wr;
}

static void vgpu_batch_add_piece(struct vgpu_batch *batch, struct vgpu_conn *conn, u32 start,
				 u32 length)
{
	struct vgpu_ring *ring = &conn->ring;
	const struct ib_mr *mr = ring->outbox.mr;
	struct ib_sge source = { .addr = mr->iova + start, .length = length, .lkey = mr->lkey };
	struct page *page = ring->outbox.pages[PFN_DOWN(VGPU_RING_OFFSET + start)];
	unsigned int offset = offset_in_page(VGPU_RING_OFFSET + start);

	if (length <= conn->limits.inline_size && offset + length <= PAGE_SIZE) {
		vgpu_batch_add_inline(batch, ring, page_address(page) + offset, length, start);
	} else {
		vgpu_box_sync(&ring->outbox, start, start + length);
		vgpu_batch_add(batch, ring, source, start);
	}
}

static void vgpu_batch_add_bytes(struct vgpu_batch *batch, struct vgpu_conn *conn)
{
	const struct vgpu_ring *ring = &conn->ring;
	u32 tail, length;

	/* The doorbell keeps this within one ring, so there are two turns at most. */
	for (tail = ring->sent.tail; tail != ring->wanted.tail; tail += length) {
		u32 start = tail % VGPU_RING_SIZE;

		length = min(ring->wanted.tail - tail, VGPU_RING_SIZE - start);
		vgpu_batch_add_piece(batch, conn, start, length);
	}
}

/* The send queue holds fewer notices than there are slots, so the adapter is done with this one. */
static struct ib_send_wr *vgpu_batch_add_notice(struct vgpu_batch *batch, struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;
	struct vgpu_notice *notice = &ring->outgoing.slots[ring->credits.sent % VGPU_CREDITS];
	struct ib_sge source = vgpu_notice_sge(conn, &ring->outgoing, ring->credits.sent);

	*notice = (struct vgpu_notice){
		.tail = cpu_to_le32(ring->wanted.tail),
		.head = cpu_to_le32(ring->wanted.head),
		.taken = cpu_to_le32(ring->credits.reported),
	};
	if (sizeof(*notice) <= conn->limits.inline_size)
		return vgpu_batch_add_inline(batch, ring, notice, sizeof(*notice), 0);
	ib_dma_sync_single_for_device(conn->pd->device, source.addr, source.length, DMA_TO_DEVICE);
	return vgpu_batch_add(batch, ring, source, 0);
}

static void vgpu_batch_post(struct vgpu_batch *batch, struct vgpu_conn *conn, bool ends_group)
{
	struct ib_send_wr *last = &batch->wrs[batch->count - 1].wr;
	struct vgpu_ring *ring = &conn->ring;

	if (++ring->batches == conn->limits.sends.group_batches || ends_group) {
		last->wr_cqe = &ring->group_cqe;
		last->send_flags |= IB_SEND_SIGNALED;
		ring->batches = 0;
		ring->groups++;
	}
	vgpu_conn_post(conn, &batch->wrs[0].wr);
}

/* An open group always has room, so a completion is on its way whenever there is none. */
static bool vgpu_ring_has_room(const struct vgpu_conn *conn)
{
	lockdep_assert_held(&conn->post_lock);

	return !conn->error && conn->ring.groups < conn->limits.sends.groups;
}

static bool vgpu_ring_has_news(const struct vgpu_ring *ring)
{
	return ring->wanted.tail != ring->sent.tail || ring->wanted.head != ring->sent.head;
}

static void vgpu_ring_push(struct vgpu_conn *conn, bool is_greeting)
{
	struct vgpu_ring *ring = &conn->ring;
	struct vgpu_batch batch;

	if (!vgpu_ring_has_room(conn) ||
	    !vgpu_credits_spend(&ring->credits, is_greeting || vgpu_ring_has_news(ring)))
		return;
	batch.count = 0;
	vgpu_batch_add_bytes(&batch, conn);
	vgpu_batch_add_notice(&batch, conn)->opcode = IB_WR_SEND;
	vgpu_batch_post(&batch, conn, ring->is_settling);
	ring->sent = ring->wanted;
}

/* Ends the open group with a write of no bytes, which the peer's adapter must answer. */
static void vgpu_ring_beat(struct vgpu_conn *conn)
{
	struct vgpu_batch batch = {};

	if (!vgpu_ring_has_room(conn))
		return;
	vgpu_batch_add(&batch, &conn->ring, (struct ib_sge){}, 0);
	vgpu_batch_post(&batch, conn, true);
}

static void vgpu_ring_post_receive(struct vgpu_conn *conn, u32 count)
{
	struct ib_sge sink = vgpu_notice_sge(conn, &conn->ring.incoming, count);
	struct ib_recv_wr wr = { .wr_cqe = &conn->ring.notice_cqe, .sg_list = &sink, .num_sge = 1 };

	lockdep_assert_held(&conn->post_lock);

	ib_dma_sync_single_for_device(conn->pd->device, sink.addr, sink.length, DMA_FROM_DEVICE);
	if (!conn->error && ib_post_recv(conn->id->qp, &wr, NULL))
		vgpu_conn_fail_locked(conn, -ECONNRESET);
}

static void vgpu_ring_group_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct vgpu_conn *conn = cq->cq_context;

	if (!vgpu_conn_completed(conn, wc))
		return;
	spin_lock_bh(&conn->post_lock);
	conn->ring.groups--;
	vgpu_ring_push(conn, false);
	spin_unlock_bh(&conn->post_lock);
	if (wq_has_sleeper(&conn->waiters))
		wake_up_all(&conn->waiters);
}

/* Receives complete in the order of their posting, so the count of them gives the slot. */
static struct vgpu_notice vgpu_ring_take_notice(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;
	u32 count = ring->credits.taken++;
	struct ib_sge sink = vgpu_notice_sge(conn, &ring->incoming, count);
	struct vgpu_notice notice;

	ib_dma_sync_single_for_cpu(conn->pd->device, sink.addr, sink.length, DMA_FROM_DEVICE);
	notice = ring->incoming.slots[count % VGPU_CREDITS];
	vgpu_ring_post_receive(conn, count + conn->limits.receives);
	return notice;
}

static bool vgpu_ring_accepts(const struct vgpu_ring *ring, const struct ib_wc *wc,
			      const struct vgpu_notice *notice)
{
	const struct vgpu_cursors *peer = vgpu_box_cursors(&ring->inbox);
	const struct vgpu_credits *credits = &ring->credits;

	return wc->opcode == IB_WC_RECV && wc->byte_len == sizeof(*notice) &&
	       !(wc->wc_flags & (IB_WC_WITH_IMM | IB_WC_WITH_INVALIDATE)) &&
	       le32_to_cpu(notice->tail) - peer->tail <= VGPU_RING_SIZE &&
	       vgpu_count_is_within(peer->head, le32_to_cpu(notice->head), ring->sent.tail) &&
	       vgpu_count_is_within(credits->returned, le32_to_cpu(notice->taken), credits->sent);
}

static void vgpu_ring_notice_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct vgpu_conn *conn = cq->cq_context;
	struct vgpu_cursors *peer = vgpu_box_cursors(&conn->ring.inbox);
	struct vgpu_notice notice;
	u32 arrived;

	if (!vgpu_conn_completed(conn, wc))
		return;
	spin_lock_bh(&conn->post_lock);
	notice = vgpu_ring_take_notice(conn);
	trace_vgpu_notice(wc, &notice);
	arrived = le32_to_cpu(notice.tail) - peer->tail;
	if (!vgpu_ring_accepts(&conn->ring, wc, &notice)) {
		vgpu_conn_fail_locked(conn, -ECONNRESET);
	} else {
		vgpu_box_sync(&conn->ring.inbox, peer->tail, le32_to_cpu(notice.tail));
		/* Pairs with user space's acquire, which comes before it reads the bytes. */
		smp_store_release(&peer->tail, le32_to_cpu(notice.tail));
		WRITE_ONCE(peer->head, le32_to_cpu(notice.head));
		atomic64_add(arrived, &conn->device->counters.ring_bytes);
		conn->ring.credits.returned = le32_to_cpu(notice.taken);
		vgpu_ring_push(conn, false);
	}
	spin_unlock_bh(&conn->post_lock);
	wake_up_all(&conn->pollers);
}

static void vgpu_ring_unsignaled_done(struct ib_cq *cq, struct ib_wc *wc)
{
	vgpu_conn_completed(cq->cq_context, wc);
}

static void vgpu_ring_heartbeat(struct work_struct *work)
{
	struct vgpu_conn *conn = container_of(work, struct vgpu_conn, ring.heartbeat.work);

	spin_lock_bh(&conn->post_lock);
	vgpu_ring_beat(conn);
	if (!conn->error)
		queue_delayed_work(vgpu_workqueue, &conn->ring.heartbeat,
				   msecs_to_jiffies(VGPU_HEARTBEAT_MS));
	spin_unlock_bh(&conn->post_lock);
}

int vgpu_ring_doorbell(struct vgpu_conn *conn)
{
	struct vgpu_counters *counters = &conn->device->counters;
	struct vgpu_ring *ring = &conn->ring;
	const struct vgpu_cursors *own = vgpu_box_cursors(&ring->outbox);
	int err = -EINVAL;
	u32 tail;

	spin_lock_bh(&conn->post_lock);
	/* Pairs with user space's release of the tail, which follows the bytes. */
	tail = smp_load_acquire(&own->tail);
	if (conn->error) {
		err = conn->error;
	} else if (tail - ring->wanted.tail <= VGPU_RING_SIZE &&
		   tail - ring->sent.tail <= VGPU_RING_SIZE) {
		atomic64_inc(&counters->doorbells);
		atomic64_add(tail - ring->wanted.tail, &counters->ring_bytes);
		ring->wanted.tail = tail;
		ring->wanted.head = READ_ONCE(own->head);
		vgpu_ring_push(conn, false);
		err = conn->error;
	}
	spin_unlock_bh(&conn->post_lock);
	return err;
}

/* Asks for a completion for all that is sent, so that vgpu_ring_idle() can come true. */
void vgpu_ring_settle(struct vgpu_conn *conn)
{
	spin_lock_bh(&conn->post_lock);
	conn->ring.is_settling = true;
	if (conn->ring.batches)
		vgpu_ring_beat(conn);
	spin_unlock_bh(&conn->post_lock);
}

/* Whether all that was sent has arrived, or never will. */
bool vgpu_ring_idle(struct vgpu_conn *conn)
{
	const struct vgpu_ring *ring = &conn->ring;
	bool idle;

	spin_lock_bh(&conn->post_lock);
	idle = conn->error || (!ring->groups && !ring->batches && !vgpu_ring_has_news(ring));
	spin_unlock_bh(&conn->post_lock);
	return idle;
}

__poll_t vgpu_ring_poll(struct vgpu_conn *conn)
{
	const struct vgpu_cursors *own = vgpu_box_cursors(&conn->ring.outbox);
	const struct vgpu_cursors *peer = vgpu_box_cursors(&conn->ring.inbox);
	__poll_t events = 0;

	if (READ_ONCE(peer->tail) != READ_ONCE(own->head))
		events |= EPOLLIN | EPOLLRDNORM;
	if (READ_ONCE(own->tail) - READ_ONCE(peer->head) != VGPU_RING_SIZE)
		events |= EPOLLOUT | EPOLLWRNORM;
	return events;
}

/* On iWARP, the peer reads its own bytes back to learn that its writes have arrived. */
static bool vgpu_inbox_is_readable(const struct vgpu_conn *conn)
{
	return rdma_protocol_iwarp(conn->id->device, conn->id->port_num);
}

/* Opens the inbox to the peer, and says so with the first notice. */
int vgpu_ring_start(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;
	struct ib_cqe *cqe = &ring->unsignaled_cqe;
	int access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE |
		     (vgpu_inbox_is_readable(conn) ? IB_ACCESS_REMOTE_READ : 0);
	struct ib_reg_wr inbox = vgpu_mr_register_wr(ring->inbox.mr, access, cqe);
	struct ib_reg_wr outbox = vgpu_mr_register_wr(ring->outbox.mr, 0, cqe);
	int i, err;

	inbox.wr.next = &outbox.wr;
	spin_lock_bh(&conn->post_lock);
	for (i = 0; i < conn->limits.receives; i++)
		vgpu_ring_post_receive(conn, i);
	vgpu_conn_post(conn, &inbox.wr);
	vgpu_ring_push(conn, true);
	err = conn->error;
	spin_unlock_bh(&conn->post_lock);

	queue_delayed_work(vgpu_workqueue, &ring->heartbeat, msecs_to_jiffies(VGPU_HEARTBEAT_MS));
	return err;
}

static int vgpu_notices_map(struct vgpu_notices *notices, struct ib_device *adapter,
			    enum dma_data_direction direction)
{
	struct vgpu_notice *slots = kzalloc(VGPU_NOTICES_SIZE, GFP_KERNEL_ACCOUNT);

	if (!slots)
		return -ENOMEM;
	notices->dma = ib_dma_map_single(adapter, slots, VGPU_NOTICES_SIZE, direction);
	if (ib_dma_mapping_error(adapter, notices->dma)) {
		kfree(slots);
		return -ENOMEM;
	}
	notices->slots = slots;
	return 0;
}

static void vgpu_notices_unmap(struct vgpu_notices *notices, struct ib_device *adapter,
			       enum dma_data_direction direction)
{
	if (!notices->slots)
		return;
	ib_dma_unmap_single(adapter, notices->dma, VGPU_NOTICES_SIZE, direction);
	kfree(notices->slots);
	notices->slots = NULL;
}

/* After a failure too, vgpu_ring_unmap() and then vgpu_ring_destroy() undo this. */
int vgpu_ring_map(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;
	int err;

	err = vgpu_box_map(&ring->outbox, conn->pd, DMA_TO_DEVICE);
	if (err)
		return err;
	err = vgpu_box_map(&ring->inbox, conn->pd,
			   vgpu_inbox_is_readable(conn) ? DMA_BIDIRECTIONAL : DMA_FROM_DEVICE);
	if (err)
		return err;
	err = vgpu_notices_map(&ring->outgoing, conn->id->device, DMA_TO_DEVICE);
	if (err)
		return err;
	return vgpu_notices_map(&ring->incoming, conn->id->device, DMA_FROM_DEVICE);
}

void vgpu_ring_unmap(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;

	vgpu_box_unmap(&ring->outbox);
	vgpu_box_unmap(&ring->inbox);
	vgpu_notices_unmap(&ring->outgoing, conn->id->device, DMA_TO_DEVICE);
	vgpu_notices_unmap(&ring->incoming, conn->id->device, DMA_FROM_DEVICE);
}

void vgpu_ring_init(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;

	ring->group_cqe.done = vgpu_ring_group_done;
	ring->notice_cqe.done = vgpu_ring_notice_done;
	ring->unsignaled_cqe.done = vgpu_ring_unsignaled_done;
	INIT_DELAYED_WORK(&ring->heartbeat, vgpu_ring_heartbeat);
}

void vgpu_ring_destroy(struct vgpu_conn *conn)
{
	vgpu_box_destroy(&conn->ring.outbox);
	vgpu_box_destroy(&conn->ring.inbox);
}
