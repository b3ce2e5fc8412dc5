// SPDX-License-Identifier: GPL-2.0
/*
 * Windows: pinned user pages that the worker reads or writes by RDMA.
 *
 * Allocating a memory region is a firmware command on most adapters, so a closed window keeps its
 * region and waits in the idle list. Its pages go only once the adapter has confirmed that the key
 * is invalid. If the connection ends before that, the window is left as it is for the teardown.
 */
#include <linux/sched/signal.h>

#include "conn.h"

/* Longer than a queue pair takes to give up, so it only stops a peer that stalls on purpose. */
#define VGPU_WINDOW_TIMEOUT (60 * HZ)

struct vgpu_pin {
	struct page **pages;
	unsigned int count;
	bool writable;
};

struct vgpu_window {
	u32 id;
	bool is_open;
	struct list_head node;
	struct vgpu_region region;
	struct ib_cqe cqe;
	bool done;
	struct vgpu_pin pin;
};

/* A user can make this last for ever, with a page that never comes. */
static int vgpu_pin_get(struct vgpu_conn *conn, struct vgpu_pin *pin, unsigned long address,
			unsigned int count)
{
	unsigned int flags = FOLL_LONGTERM | (pin->writable ? FOLL_WRITE : 0);
	unsigned long limit = rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT;
	struct page **pages = kmalloc_array(count, sizeof(*pages), GFP_KERNEL_ACCOUNT);
	int pinned, err = -ENOMEM;

	lockdep_assert_not_held(&conn->verbs_lock);

	if (!pages)
		return -ENOMEM;
	if (atomic64_add_return(count, &conn->mm->pinned_vm) > limit && !capable(CAP_IPC_LOCK))
		goto uncharge;
	pinned = pin_user_pages_fast(address & PAGE_MASK, count, flags, pages);
	if (pinned == count) {
		pin->pages = pages;
		pin->count = count;
		atomic64_add(count * PAGE_SIZE, &conn->device->counters.pinned_bytes);
		return 0;
	}
	if (pinned > 0)
		unpin_user_pages(pages, pinned);
	if (pinned != -ENOMEM)
		err = -EFAULT;
uncharge:
	atomic64_sub(count, &conn->mm->pinned_vm);
	kfree(pages);
	return err;
}

static void vgpu_pin_put(struct vgpu_conn *conn, struct vgpu_pin *pin)
{
	if (!pin->pages)
		return;
	unpin_user_pages_dirty_lock(pin->pages, pin->count, pin->writable);
	atomic64_sub(pin->count, &conn->mm->pinned_vm);
	atomic64_sub(pin->count * PAGE_SIZE, &conn->device->counters.pinned_bytes);
	kfree(pin->pages);
	pin->pages = NULL;
}

static void vgpu_window_wr_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct vgpu_window *window = container_of(wc->wr_cqe, struct vgpu_window, cqe);
	struct vgpu_conn *conn = cq->cq_context;

	if (!vgpu_conn_completed(conn, wc))
		return;
	WRITE_ONCE(window->done, true);
	wake_up_all(&conn->waiters);
}

/* Posts @wr and waits for it. If this fails, the connection has ended. */
static int vgpu_window_run(struct vgpu_conn *conn, struct vgpu_window *window,
			   struct ib_send_wr *wr)
{
	long left;

	wr->send_flags = IB_SEND_SIGNALED;
	window->done = false;
	if (down_killable(&conn->windows.slots)) {
		vgpu_conn_fail(conn, -ESHUTDOWN);
		return vgpu_conn_error(conn);
	}
	spin_lock_bh(&conn->post_lock);
	vgpu_conn_post(conn, wr);
	spin_unlock_bh(&conn->post_lock);

	left = wait_event_killable_timeout(conn->waiters,
					   READ_ONCE(window->done) || vgpu_conn_error(conn),
					   VGPU_WINDOW_TIMEOUT);
	if (left <= 0)
		vgpu_conn_fail(conn, left ? -ESHUTDOWN : -ETIMEDOUT);
	up(&conn->windows.slots);
	return vgpu_conn_error(conn);
}

static void vgpu_window_unpin(struct vgpu_conn *conn, struct vgpu_window *window)
{
	vgpu_region_unmap(&window->region);
	vgpu_pin_put(conn, &window->pin);
}

static void vgpu_window_free(struct vgpu_window *window)
{
	vgpu_region_free(&window->region);
	kfree(window);
}

static struct vgpu_window *vgpu_window_alloc(struct vgpu_conn *conn)
{
	struct vgpu_window *window = kzalloc(sizeof(*window), GFP_KERNEL_ACCOUNT);

	if (!window)
		return NULL;
	window->cqe.done = vgpu_window_wr_done;
	if (vgpu_region_alloc(&window->region, conn->pd, conn->limits.window_pages) ||
	    xa_alloc(&conn->windows.all, &window->id, window, XA_LIMIT(0, VGPU_MAX_WINDOWS - 1),
		     GFP_KERNEL_ACCOUNT)) {
		vgpu_window_free(window);
		return NULL;
	}
	return window;
}

static struct vgpu_window *vgpu_window_get_idle(struct vgpu_conn *conn)
{
	struct vgpu_windows *windows = &conn->windows;
	struct vgpu_window *window;

	xa_lock(&windows->all);
	window = list_first_entry_or_null(&windows->idle, struct vgpu_window, node);
	if (window)
		list_del(&window->node);
	xa_unlock(&windows->all);
	return window ?: vgpu_window_alloc(conn);
}

static void vgpu_window_put_idle(struct vgpu_conn *conn, struct vgpu_window *window)
{
	vgpu_window_unpin(conn, window);
	xa_lock(&conn->windows.all);
	list_add_tail(&window->node, &conn->windows.idle);
	xa_unlock(&conn->windows.all);
}

/* Takes over @pin, unless there is no window for it. */
static int vgpu_window_create(struct vgpu_conn *conn, struct vgpu_ioc_window *request,
			      struct vgpu_pin *pin)
{
	struct vgpu_window *window = vgpu_window_get_idle(conn);
	int access = pin->writable ? IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE
				   : IB_ACCESS_REMOTE_READ;
	struct ib_reg_wr wr;
	int err;

	lockdep_assert_held_read(&conn->verbs_lock);

	if (!window)
		return -ENOMEM;
	swap(window->pin, *pin);
	/* Both ways if writable, or a bounce buffer would spoil the bytes that the worker skips. */
	err = vgpu_region_map(&window->region, window->pin.pages, offset_in_page(request->address),
			      request->length,
			      window->pin.writable ? DMA_BIDIRECTIONAL : DMA_TO_DEVICE);
	if (err) {
		vgpu_window_put_idle(conn, window);
		return err;
	}
	wr = vgpu_mr_register_wr(window->region.mr, access, &window->cqe);
	err = vgpu_window_run(conn, window, &wr.wr);
	if (err)
		return err;

	request->remote_address = window->region.mr->iova;
	request->key = wr.key;
	request->id = window->id;
	atomic64_add(request->length, &conn->device->counters.window_bytes);
	xa_lock(&conn->windows.all);
	window->is_open = true;
	xa_unlock(&conn->windows.all);
	return 0;
}

/* Of several threads that close the same window, one gets it. */
static struct vgpu_window *vgpu_window_claim(struct vgpu_conn *conn, u32 id)
{
	struct vgpu_window *window;

	xa_lock(&conn->windows.all);
	window = xa_load(&conn->windows.all, id);
	if (window && window->is_open)
		window->is_open = false;
	else
		window = NULL;
	xa_unlock(&conn->windows.all);
	return window;
}

static int vgpu_window_revoke(struct vgpu_conn *conn, u32 id)
{
	struct vgpu_window *window = vgpu_window_claim(conn, id);
	struct ib_send_wr wr = { .opcode = IB_WR_LOCAL_INV };
	int err;

	lockdep_assert_held_read(&conn->verbs_lock);

	if (!window)
		return -ENOENT;
	wr.wr_cqe = &window->cqe;
	wr.ex.invalidate_rkey = window->region.mr->rkey;
	err = vgpu_window_run(conn, window, &wr);
	if (!err)
		vgpu_window_put_idle(conn, window);
	return err;
}

/*
 * A region's pieces must meet at the ends of pages, but the bounce buffer of part of a page starts
 * anywhere. So such a part gets a window of its own. To map the whole page would not do: the stale
 * copy of its other bytes would overwrite them.
 */
static u64 vgpu_window_cut(const struct vgpu_limits *limits, unsigned int offset, u64 length)
{
	length = min_t(u64, length, limits->window_pages * PAGE_SIZE - offset);
	if (!limits->bounces || offset + length <= PAGE_SIZE)
		return length;
	return offset ? PAGE_SIZE - offset : round_down(length, PAGE_SIZE);
}

int vgpu_window_open(struct vgpu_conn *conn, struct vgpu_ioc_window *request)
{
	struct vgpu_pin pin = { .writable = request->access == VGPU_WINDOW_WRITE };
	unsigned long address = untagged_addr((unsigned long)request->address);
	unsigned int offset = offset_in_page(address);
	int err = vgpu_conn_error(conn);

	if (err)
		return err;
	request->length = vgpu_window_cut(&conn->limits, offset, request->length);
	err = vgpu_pin_get(conn, &pin, address, PFN_UP(offset + request->length));
	if (err)
		return err;

	down_read(&conn->verbs_lock);
	err = vgpu_conn_error(conn) ?: vgpu_window_create(conn, request, &pin);
	up_read(&conn->verbs_lock);
	vgpu_pin_put(conn, &pin);
	return err;
}

int vgpu_window_close(struct vgpu_conn *conn, u32 id)
{
	int err;

	down_read(&conn->verbs_lock);
	err = vgpu_conn_error(conn) ?: vgpu_window_revoke(conn, id);
	up_read(&conn->verbs_lock);

	/* The caller may reuse the memory on return, even if only the teardown can close it. */
	if (err && vgpu_conn_error(conn))
		vgpu_conn_end(conn, err);
	return err;
}

void vgpu_windows_init(struct vgpu_conn *conn)
{
	xa_init_flags(&conn->windows.all, XA_FLAGS_ALLOC);
	INIT_LIST_HEAD(&conn->windows.idle);
}

void vgpu_windows_start(struct vgpu_conn *conn)
{
	sema_init(&conn->windows.slots, conn->limits.sends.window_wrs);
}

void vgpu_windows_free(struct vgpu_conn *conn)
{
	struct vgpu_window *window;
	unsigned long id;

	lockdep_assert_held_write(&conn->verbs_lock);

	xa_for_each(&conn->windows.all, id, window) {
		vgpu_window_unpin(conn, window);
		vgpu_window_free(window);
	}
	xa_destroy(&conn->windows.all);
}
