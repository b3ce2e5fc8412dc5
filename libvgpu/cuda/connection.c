// SPDX-License-Identifier: MIT
/* The call ring. A batch leaves with a waited call, when it is large, or at the flusher's tick. */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/log.h"
#include "base/mirror.h"
#include "base/thread.h"
#include "connection.h"

#define BATCH_SIZE (32 * KIB)
#define TICK_NS (50 * NSEC_PER_USEC)
#define TICKS_BEFORE_PARKING 4

static void lose(struct connection *connection, const char *cause, const char *cure)
{
	if (atomic_exchange(&connection->lost, true))
		return;
	vgpu_log("lost the GPUs of %s: %s; %s, then start the program again", connection->name,
		 cause, cure);
	connection->link->ops->shutdown(connection->link);
}

void connection_lose(struct connection *connection, const char *reason)
{
	lose(connection, reason, "see vgpud's log there");
}

void connection_lose_link(struct connection *connection, int error)
{
	if (error == -ENODEV)
		lose(connection, "they were detached, or this machine's adapter was removed",
		     "attach them");
	else
		connection_lose(connection, strerror(-error));
}

static bool send_in_turn(struct connection *connection, struct frame *frame, const void *payload)
{
	struct iovec parts[] = { { frame, sizeof(*frame) }, { (void *)payload, frame->length } };
	int error = connection->link->ops->send(connection->link, parts, frame->length ? 2 : 1);

	if (error)
		connection_lose_link(connection, error);
	return !error;
}

bool connection_send(struct connection *connection, struct frame frame, const void *payload)
{
	bool sent;

	turnstile_enter(&connection->sending);
	sent = send_in_turn(connection, &frame, payload);
	turnstile_leave(&connection->sending);
	return sent;
}

static void flush(struct connection *connection)
{
	uint64_t end;

	turnstile_enter(&connection->sending);
	for (end = connection->queued; connection->sent < end;) {
		struct frame frame = { .type = FRAME_CALLS,
				       .length = MIN(end - connection->sent, FRAME_MAX_PAYLOAD),
				       .offset = connection->sent };

		send_in_turn(connection, &frame, connection->ring + frame.offset % CALL_RING_SIZE);
		connection->sent += frame.length;
	}
	turnstile_leave(&connection->sending);
}

static void park_flusher(struct connection *connection)
{
	pthread_mutex_lock(&connection->queue_lock);
	connection->flusher_parked = connection->sent == connection->queued;
	while (connection->flusher_parked)
		pthread_cond_wait(&connection->flusher_woken, &connection->queue_lock);
	pthread_mutex_unlock(&connection->queue_lock);
}

static void *run_flusher(void *argument)
{
	const struct timespec tick = vgpu_timespec(TICK_NS);
	struct connection *connection = argument;
	uint64_t seen = 0;

	prctl(PR_SET_TIMERSLACK, TICK_NS / 10);
	while (!connection->lost) {
		park_flusher(connection);
		for (int idle = 0; idle < TICKS_BEFORE_PARKING; idle++) {
			nanosleep(&tick, NULL);
			if (seen != connection->queued)
				idle = 0;
			seen = connection->queued;
			if (connection->sent < seen)
				flush(connection);
		}
	}
	return NULL;
}

int connection_open(struct connection *connection, struct vgpu_link *link, const char *name)
{
	*connection = (struct connection){
		.link = link,
		.name = name,
		.queue_lock = PTHREAD_MUTEX_INITIALIZER,
		.ring = vgpu_mirror_map(CALL_RING_SIZE),
		.flusher_woken = PTHREAD_COND_INITIALIZER,
		.sending = TURNSTILE_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.listener_woken = PTHREAD_COND_INITIALIZER,
	};
	TAILQ_INIT(&connection->waiters);
	TAILQ_INIT(&connection->transfers);

	if (!connection->ring || vgpu_thread_start("vgpu-flush", run_flusher, connection) ||
	    vgpu_thread_start("vgpu-listen", receive_listen, connection)) {
		connection_lose(connection, "this process has no memory or threads to spare");
		return -1;
	}
	return 0;
}

static CUresult make_room(struct connection *connection, size_t size)
{
	struct waiter waiter;

	if (unlikely(connection->lost))
		return CONNECTION_LOST;
	if (likely(connection->queued + size - connection->credit <= CALL_RING_SIZE))
		return CUDA_SUCCESS;

	waiter = (struct waiter){ .credit = connection->queued + size - CALL_RING_SIZE };
	receive_add_waiter(connection, &waiter);
	flush(connection);
	connection_send(connection, (struct frame){ .type = FRAME_STALLED }, NULL);
	return receive_await(connection, &waiter);
}

static void write_call(char *place, const struct call_header *header, const struct call *call)
{
	place = mempcpy(place, header, sizeof(*header));
	for (size_t i = 0; i < ARRAY_SIZE(call->request); i++)
		if (call->request[i].iov_len)
			place = mempcpy(place, call->request[i].iov_base, call->request[i].iov_len);
}

static CUresult append(struct connection *connection, uint64_t context, struct call *call,
		       struct waiter *waiter)
{
	struct call_header header = { .number = call->number,
				      .flags = call->flags | (waiter ? CALL_WAITED : 0),
				      .context = context };
	size_t size = sizeof(header);
	CUresult result;

	for (size_t i = 0; i < ARRAY_SIZE(call->request); i++)
		size += call->request[i].iov_len;
	if (unlikely(size > CALL_MAX_SIZE))
		return CUDA_ERROR_INVALID_VALUE;
	header.size = size;
	size = ALIGN_UP(size, CALL_ALIGNMENT);

	pthread_mutex_lock(&connection->queue_lock);
	result = make_room(connection, size);
	if (likely(!result)) {
		call->id = connection->queued;
		write_call(connection->ring + call->id % CALL_RING_SIZE, &header, call);
		if (waiter)
			receive_add_waiter(connection, waiter);
		atomic_store_explicit(&connection->queued, call->id + size, memory_order_release);
	}
	if (unlikely(connection->flusher_parked && !waiter)) {
		connection->flusher_parked = false;
		pthread_cond_signal(&connection->flusher_woken);
	}
	pthread_mutex_unlock(&connection->queue_lock);
	return result;
}

CUresult connection_queue(struct connection *connection, uint64_t context, struct call *call)
{
	CUresult result = append(connection, context, call, NULL);

	if (!result && call->id >= connection->sent + BATCH_SIZE)
		flush(connection);
	return result;
}

CUresult connection_call(struct connection *connection, uint64_t context, struct call *call)
{
	struct waiter waiter = { .call = call };
	CUresult result = append(connection, context, call, &waiter);

	if (result)
		return result;
	flush(connection);
	return receive_await(connection, &waiter);
}
