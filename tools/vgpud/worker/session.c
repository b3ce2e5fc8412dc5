// SPDX-License-Identifier: MIT
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/turnstile.h"
#include "dispatch.h"
#include "link/durable.h"
#include "mail.h"
#include "session.h"
#include "worker.h"

/* Receipts ride with other frames, which makes them cheap. */
#define RIDING_RECEIPT_STEP (256 * KIB)
/* What a client that gives no receipts can make this process keep. */
#define UNRECEIPTED_LIMIT (16 * MIB)

struct session session;

static struct turnstile sending = TURNSTILE_INITIALIZER;

/* No clean-up: the driver frees what a process held, even under a kernel that never ends. */
static _Noreturn void client_left(void)
{
	_exit(EXIT_SUCCESS);
}

void session_abort(const char *reason)
{
	vgpu_log("dropped a client: %s", reason);
	if (session.link) /* the self-test has none */
		session.link->ops->shutdown(session.link);
	_exit(EXIT_FAILURE);
}

void *session_allocate(size_t size)
{
	void *memory = calloc(1, size ?: 1);

	if (!memory)
		session_abort("out of memory");
	return memory;
}

void session_await_receipt(uint64_t position)
{
	if (vgpu_link_await_receipt(session.link, position))
		client_left();
}

static uint64_t send_after_mail(struct frame *frame, const void *payload, bool lent)
{
	struct vgpu_link *link = session.link;
	struct frame receipt = { .type = FRAME_RECEIVED };
	struct iovec parts[] = { { &receipt, 0 },
				 {},
				 { frame, frame ? sizeof(*frame) : 0 },
				 { (void *)payload, frame ? frame->length : 0 } };
	uint64_t position;
	size_t length = 0;

	turnstile_enter(&sending);
	session_await_receipt(MAX(vgpu_link_sent(link), UNRECEIPTED_LIMIT) - UNRECEIPTED_LIMIT);
	receipt.offset = vgpu_link_take_receipt(link, RIDING_RECEIPT_STEP);
	if (receipt.offset)
		parts[0].iov_len = sizeof(receipt);
	parts[1] = mail_collect();
	for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
		length += parts[i].iov_len;
	session.usage->stream_bytes += length;
	if (length && (lent ? vgpu_link_lend : link->ops->send)(link, parts, ARRAY_SIZE(parts)))
		client_left();
	position = vgpu_link_sent(link);
	turnstile_leave(&sending);
	return position;
}

void session_send(struct frame frame, const void *payload)
{
	send_after_mail(&frame, payload, false);
}

uint64_t session_lend(struct frame frame, const void *payload)
{
	return send_after_mail(&frame, payload, true);
}

void session_send_mail(void)
{
	send_after_mail(NULL, NULL, false);
}

void session_receive(void *buffer, size_t length)
{
	if (length && session.link->ops->receive(session.link, buffer, length))
		client_left();
	session.usage->stream_bytes += length;
}

static ssize_t send_output(void *descriptor, const char *text, size_t length)
{
	for (size_t sent = 0; sent < length; sent += FRAME_MAX_PAYLOAD)
		session_send((struct frame){ .type = FRAME_OUTPUT,
					     .id = (uintptr_t)descriptor,
					     .length = MIN(length - sent, FRAME_MAX_PAYLOAD) },
			     text + sent);
	return (ssize_t)length;
}

/* What the driver prints for a kernel belongs to the client. */
static FILE *open_output(uintptr_t descriptor)
{
	FILE *file = fopencookie((void *)descriptor, "w",
				 (cookie_io_functions_t){ .write = send_output });

	if (!file || setvbuf(file, NULL, _IONBF, 0))
		session_abort("out of memory");
	return file;
}

void worker_serve(const char *driver, struct vgpu_link *link, struct vgpu_usage *usage)
{
	session = (struct session){ .driver_path = driver, .link = link, .usage = usage };
	stdout = open_output(STDOUT_FILENO);
	stderr = open_output(STDERR_FILENO);

	/* The default slack of 50 microseconds would dwarf the naps of the gates. */
	prctl(PR_SET_TIMERSLACK, NSEC_PER_USEC);
	/* Threads take turns at the driver, and each one's heap would keep what that had staged. */
	mallopt(M_ARENA_MAX, 1);
	dispatch_run();
}
