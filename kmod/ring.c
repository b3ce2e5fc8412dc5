// SPDX-License-Identifier: GPL-2.0
/*
 * The two byte rings; uapi/vgpu_wire.h has the protocol.
 *
 * Events only note what is wanted. vgpu_ring_push() posts as much of it as there is room and credit
 * for, and runs again whenever either grows, so no caller ever waits.
 */
#include "conn.h"

#define VGPU_COPIES_SIZE (VGPU_BATCHES * sizeof(struct vgpu_cursors))

/* Writes from this end's memory to the peer's inbox, posted together. */
struct vgpu_batch {
	struct ib_rdma_wr wrs[VGPU_BATCH_WRS];
	struct ib_sge sges[VGPU_BATCH_WRS];
	unsigned int count;
};

static u32 vgpu_cursor_read(const __le64 *cursor, u32 last)
{
	return vgpu_cursor_unpack(le64_to_cpu(READ_ONCE(*cursor)), last);
}

static const struct vgpu_cursors *vgpu_box_cursors(const struct vgpu_box *box)
{
	return page_address(box->pages[0]);
}

static struct ib_send_wr *vgpu_batch_add(struct vgpu_batch *batch, struct vgpu_ring *ring,
					 struct ib_sge source, size_t offset)
{
	unsigned int i = batch->count++;

	batch->sges[i] = source;
	batch->wrs[i] = (struct ib_rdma_wr){
		.wr.opcode = IB_WR_RDMA_WRITE,
		.wr.wr_cqe = &ring->unsignaled_cqe,
		.wr.sg_list = &batch->sges[i],
		.wr.num_sge = 1,
		.remote_addr = ring->peer_address + offset,
		.rkey = ring->peer_key,
	};
	if (i)
		batch->wrs[i - 1].wr.next = &batch->wrs[i].wr;
	return &batch->wrs[i].wr;
}

static void vgpu_batch_add_bytes(struct vgpu_batch *batch, struct vgpu_ring *ring)
{
	const struct ib_mr *mr = ring->outbox.region.mr;

	/* The doorbell keeps this within one ring, so there are two turns at most. */
	while (ring->sent.tail != ring->wanted.tail) {
		u32 start = ring->sent.tail % VGPU_RING_SIZE;
		size_t offset = offsetof(struct vgpu_area, ring) + start;
		struct ib_sge source = {
			.addr = mr->iova + offset,
			.length = min(ring->wanted.tail - ring->sent.tail, VGPU_RING_SIZE - start),
			.lkey = mr->lkey,
		};

		vgpu_batch_add(batch, ring, source, offset);
		ring->sent.tail += source.length;
	}
}

static void vgpu_batch_add_cursors(struct vgpu_batch *batch, struct vgpu_conn *conn, bool wake)
{
	struct vgpu_ring *ring = &conn->ring;
	unsigned int slot = ring->batches_posted++ % VGPU_BATCHES;
	struct ib_sge source = {
		.addr = ring->copies_dma + slot * sizeof(struct vgpu_cursors),
		.length = sizeof(struct vgpu_cursors),
		.lkey = conn->pd->local_dma_lkey,
	};
	struct ib_send_wr *wr = vgpu_batch_add(batch, ring, source, 0);

	ring->sent = ring->wanted;
	ib_dma_sync_single_for_cpu(conn->pd->device, source.addr, source.length, DMA_TO_DEVICE);
	ring->copies[slot].tail = cpu_to_le64(vgpu_cursor_pack(ring->sent.tail));
	ring->copies[slot].head = cpu_to_le64(vgpu_cursor_pack(ring->sent.head));
	ib_dma_sync_single_for_device(conn->pd->device, source.addr, source.length, DMA_TO_DEVICE);

	wr->wr_cqe = &ring->batch_cqe;
	wr->send_flags = IB_SEND_SIGNALED;
	if (wake) {
		wr->opcode = IB_WR_RDMA_WRITE_WITH_IMM;
		wr->ex.imm_data = cpu_to_be32(ring->wakes.reported);
	}
}

static void vgpu_ring_push(struct vgpu_conn *conn, bool heartbeat)
{
	struct vgpu_ring *ring = &conn->ring;
	struct vgpu_batch batch;
	bool moved, wake;

	lockdep_assert_held(&conn->post_lock);

	if (conn->error || ring->batches_posted - ring->batches_done == VGPU_BATCHES)
		return;
	moved = ring->wanted.tail != ring->sent.tail || ring->wanted.head != ring->sent.head;
	ring->wakes.due |= moved;
	wake = vgpu_wakes_spend(&ring->wakes);
	if (!moved && !wake && !heartbeat)
		return;

	batch.count = 0;
	vgpu_batch_add_bytes(&batch, ring);
	vgpu_batch_add_cursors(&batch, conn, wake);
	vgpu_conn_post(conn, &batch.wrs[0].wr);
}

static void vgpu_ring_post_receive(struct vgpu_conn *conn)
{
	struct ib_recv_wr wr = { .wr_cqe = &conn->ring.wake_cqe };

	lockdep_assert_held(&conn->post_lock);

	if (!conn->error && ib_post_recv(conn->id->qp, &wr, NULL))
		vgpu_conn_fail_locked(conn, -ECONNRESET);
}

static void vgpu_ring_batch_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct vgpu_conn *conn = cq->cq_context;

	if (!vgpu_conn_completed(conn, wc))
		return;
	spin_lock_bh(&conn->post_lock);
	conn->ring.batches_done++;
	vgpu_ring_push(conn, false);
	spin_unlock_bh(&conn->post_lock);
	if (wq_has_sleeper(&conn->waiters))
		wake_up_all(&conn->waiters);
}

static void vgpu_ring_count_replies(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;
	u32 tail = vgpu_cursor_read(&vgpu_box_cursors(&ring->inbox)->tail, ring->peer_tail);

	atomic64_add(tail - ring->peer_tail, &conn->device->counters.ring_bytes);
	ring->peer_tail = tail;
}

static void vgpu_ring_wake_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct vgpu_conn *conn = cq->cq_context;

	if (!vgpu_conn_completed(conn, wc))
		return;
	wake_up_all(&conn->pollers);

	spin_lock_bh(&conn->post_lock);
	if (wc->opcode != IB_WC_RECV_RDMA_WITH_IMM)
		vgpu_conn_fail_locked(conn, -ECONNRESET);
	vgpu_ring_post_receive(conn);
	conn->ring.wakes.taken++;
	conn->ring.wakes.credited = be32_to_cpu(wc->ex.imm_data);
	vgpu_ring_count_replies(conn);
	vgpu_ring_push(conn, false);
	spin_unlock_bh(&conn->post_lock);
}

static void vgpu_ring_unsignaled_done(struct ib_cq *cq, struct ib_wc *wc)
{
	vgpu_conn_completed(cq->cq_context, wc);
}

static void vgpu_ring_heartbeat(struct work_struct *work)
{
	struct vgpu_conn *conn = container_of(work, struct vgpu_conn, ring.heartbeat.work);

	spin_lock_bh(&conn->post_lock);
	vgpu_ring_push(conn, true);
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
	tail = vgpu_cursor_read(&own->tail, ring->wanted.tail);
	/* Pairs with user space's release of the tail, which follows the bytes. */
	smp_rmb();
	if (conn->error) {
		err = conn->error;
	} else if (tail - ring->wanted.tail <= VGPU_RING_SIZE &&
		   tail - ring->sent.tail <= VGPU_RING_SIZE) {
		atomic64_inc(&counters->doorbells);
		atomic64_add(tail - ring->wanted.tail, &counters->ring_bytes);
		ring->wanted.tail = tail;
		ring->wanted.head = vgpu_cursor_read(&own->head, ring->wanted.head);
		vgpu_ring_push(conn, false);
		err = conn->error;
	}
	spin_unlock_bh(&conn->post_lock);
	return err;
}

/* Whether all that was sent has arrived, or never will. */
bool vgpu_ring_idle(struct vgpu_conn *conn)
{
	bool idle;

	spin_lock_bh(&conn->post_lock);
	idle = conn->error || conn->ring.batches_posted == conn->ring.batches_done;
	spin_unlock_bh(&conn->post_lock);
	return idle;
}

/* A cursor that is being written counts as no news: its wake is still to come. */
__poll_t vgpu_ring_poll(struct vgpu_conn *conn)
{
	const struct vgpu_cursors *own = vgpu_box_cursors(&conn->ring.outbox);
	const struct vgpu_cursors *peer = vgpu_box_cursors(&conn->ring.inbox);
	u32 head = vgpu_cursor_read(&own->head, 0);
	u32 full = vgpu_cursor_read(&own->tail, 0) - VGPU_RING_SIZE;
	__poll_t events = 0;

	if (vgpu_cursor_read(&peer->tail, head) != head)
		events |= EPOLLIN | EPOLLRDNORM;
	if (vgpu_cursor_read(&peer->head, full) != full)
		events |= EPOLLOUT | EPOLLWRNORM;
	return events;
}

/* Opens the inbox to the peer, and says so with the first wake. */
int vgpu_ring_start(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;
	struct ib_cqe *cqe = &ring->unsignaled_cqe;
	int writable = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE;
	struct ib_reg_wr inbox = vgpu_region_register_wr(&ring->inbox.region, writable, cqe);
	struct ib_reg_wr outbox = vgpu_region_register_wr(&ring->outbox.region, 0, cqe);
	int i, err;

	inbox.wr.next = &outbox.wr;
	spin_lock_bh(&conn->post_lock);
	for (i = 0; i < VGPU_WAKE_CREDITS; i++)
		vgpu_ring_post_receive(conn);
	vgpu_conn_post(conn, &inbox.wr);
	ring->wakes.due = true;
	vgpu_ring_push(conn, false);
	err = conn->error;
	spin_unlock_bh(&conn->post_lock);

	queue_delayed_work(vgpu_workqueue, &ring->heartbeat, msecs_to_jiffies(VGPU_HEARTBEAT_MS));
	return err;
}

static int vgpu_box_map(struct vgpu_box *box, struct ib_pd *pd, enum dma_data_direction direction)
{
	int i, err;

	box->pages = kcalloc(VGPU_AREA_PAGES, sizeof(*box->pages), GFP_KERNEL_ACCOUNT);
	if (!box->pages)
		return -ENOMEM;
	for (i = 0; i < VGPU_AREA_PAGES; i++) {
		box->pages[i] = alloc_page(GFP_KERNEL_ACCOUNT | __GFP_ZERO);
		if (!box->pages[i])
			return -ENOMEM;
	}
	err = vgpu_region_alloc(&box->region, pd, VGPU_AREA_PAGES);
	if (err)
		return err;
	return vgpu_region_map(&box->region, box->pages, 0, sizeof(struct vgpu_area), direction);
}

static void vgpu_box_destroy(struct vgpu_box *box)
{
	int i;

	if (!box->pages)
		return;
	for (i = 0; i < VGPU_AREA_PAGES && box->pages[i]; i++)
		put_page(box->pages[i]);
	kfree(box->pages);
	box->pages = NULL;
}

static int vgpu_ring_map_copies(struct vgpu_ring *ring, struct ib_device *adapter)
{
	struct vgpu_cursors *copies = kzalloc(VGPU_COPIES_SIZE, GFP_KERNEL_ACCOUNT);

	if (!copies)
		return -ENOMEM;
	ring->copies_dma = ib_dma_map_single(adapter, copies, VGPU_COPIES_SIZE, DMA_TO_DEVICE);
	if (ib_dma_mapping_error(adapter, ring->copies_dma)) {
		kfree(copies);
		return -ENOMEM;
	}
	ring->copies = copies;
	return 0;
}

/* After a failure too, vgpu_ring_unmap() and then vgpu_ring_destroy() undo this. */
int vgpu_ring_map(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;
	int err;

	err = vgpu_box_map(&ring->outbox, conn->pd, DMA_TO_DEVICE);
	if (err)
		return err;
	err = vgpu_box_map(&ring->inbox, conn->pd, DMA_FROM_DEVICE);
	if (err)
		return err;
	return vgpu_ring_map_copies(ring, conn->pd->device);
}

void vgpu_ring_unmap(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;

	vgpu_region_free(&ring->outbox.region);
	vgpu_region_free(&ring->inbox.region);
	if (!ring->copies)
		return;
	ib_dma_unmap_single(conn->pd->device, ring->copies_dma, VGPU_COPIES_SIZE, DMA_TO_DEVICE);
	kfree(ring->copies);
	ring->copies = NULL;
}

void vgpu_ring_init(struct vgpu_conn *conn)
{
	struct vgpu_ring *ring = &conn->ring;

	ring->batch_cqe.done = vgpu_ring_batch_done;
	ring->wake_cqe.done = vgpu_ring_wake_done;
	ring->unsignaled_cqe.done = vgpu_ring_unsignaled_done;
	INIT_DELAYED_WORK(&ring->heartbeat, vgpu_ring_heartbeat);
}

void vgpu_ring_destroy(struct vgpu_conn *conn)
{
	vgpu_box_destroy(&conn->ring.outbox);
	vgpu_box_destroy(&conn->ring.inbox);
}
