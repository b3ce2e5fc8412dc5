// SPDX-License-Identifier: MIT
#include <string.h>

#include "context.h"
#include "driver.h"
#include "findings.h"
#include "handle.h"
#include "mail.h"
#include "piece.h"
#include "session.h"
#include "shared/shared.h"

#define LETTER_MAX_SIZE (4 * KIB)
#define MAX_LETTERS 32

/* Pinned, and of one context. */
struct mailbox {
	struct slot {
		char bytes[LETTER_MAX_SIZE];
		_Alignas(64) _Atomic uint32_t arrived;
		bool taken;
	} slots[MAX_LETTERS];
};

struct letter {
	const struct context *context;
	struct slot *slot;
	uint64_t transfer;
	uint32_t size;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct letter letters[MAX_LETTERS]; /* the oldest first */
static _Atomic unsigned int letter_count;

bool mail_is_pending(void)
{
	return letter_count;
}

static bool open_mailbox(struct context *context)
{
	struct mailbox *mailbox;

	if (driver.cuMemHostAlloc((void **)&mailbox, sizeof(*mailbox), CU_MEMHOSTALLOC_DEVICEMAP))
		return false;
	if (driver.cuMemHostGetDevicePointer_v2(&context->mailbox_on_device, mailbox, 0)) {
		driver.cuMemFreeHost(mailbox);
		return false;
	}
	context->mailbox = memset(mailbox, 0, sizeof(*mailbox));
	return true;
}

static struct slot *add_letter(const struct context *context, const struct copy_request *copy)
{
	struct slot *slot = context->mailbox->slots;

	pthread_mutex_lock(&lock);
	while (slot->taken)
		slot++;
	slot->taken = true;
	slot->arrived = false;
	letters[letter_count++] =
		(struct letter){ context, slot, copy->transfer, extent_size(&copy->extent) };
	pthread_mutex_unlock(&lock);
	return slot;
}

/* Its bytes are not to be had, so the client only hears that it is over. */
static void cancel(struct letter *letter)
{
	letter->size = 0;
	letter->slot->arrived = true;
}

static void cancel_newest(void)
{
	pthread_mutex_lock(&lock);
	cancel(&letters[letter_count - 1]);
	pthread_mutex_unlock(&lock);
}

bool mail_post(struct context *context, const struct copy_request *copy, CUresult *result)
{
	static _Atomic bool has_failed;
	struct slot *slot;
	void *stream;

	/* Mail does not hold its stream, so nothing would order it with changes to shared memory.
	 */
	if (shared_exists() || extent_size(&copy->extent) > LETTER_MAX_SIZE ||
	    letter_count == MAX_LETTERS || findings.needs_host_gates || has_failed ||
	    !handle_find(HANDLE_STREAM, copy->stream, &stream) ||
	    (!context->mailbox && !open_mailbox(context)))
		return false;

	slot = add_letter(context, copy);
	*result = piece_copy(copy, DOWNLOAD, 0, slot->bytes, stream);
	if (*result) {
		cancel_newest();
		return true;
	}
	if (!driver.cuStreamWriteValue32_v2(stream,
					    context->mailbox_on_device + ((char *)&slot->arrived -
									  (char *)context->mailbox),
					    true, 0))
		return true;

	/* The copy will yet write the slot, which is therefore never used again. */
	has_failed = true;
	pthread_mutex_lock(&lock);
	letter_count--;
	pthread_mutex_unlock(&lock);
	return false;
}

static char *pack(char *place, const struct letter *letter)
{
	struct frame frame = { .type = FRAME_MAIL, .length = letter->size, .id = letter->transfer };

	letter->slot->taken = false;
	return mempcpy(mempcpy(place, &frame, sizeof(frame)), letter->slot->bytes, letter->size);
}

struct iovec mail_collect(void)
{
	static char frames[MAX_LETTERS * (sizeof(struct frame) + LETTER_MAX_SIZE)];
	bool arrived[MAX_LETTERS];
	unsigned int count, kept = 0;
	char *end = frames;

	if (likely(!letter_count))
		return (struct iovec){};

	pthread_mutex_lock(&lock);
	count = letter_count;
	/* The newest first, or a letter could overtake one that arrived just before it. */
	for (unsigned int i = count; i--;)
		arrived[i] = letters[i].slot->arrived;
	for (unsigned int i = 0; i < count; i++) {
		if (arrived[i])
			end = pack(end, &letters[i]);
		else
			letters[kept++] = letters[i];
	}
	letter_count = kept;
	pthread_mutex_unlock(&lock);
	return (struct iovec){ frames, end - frames };
}

void mail_close(struct context *context)
{
	if (!context->mailbox)
		return;
	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < letter_count; i++)
		if (letters[i].context == context && !letters[i].slot->arrived)
			cancel(&letters[i]);
	pthread_mutex_unlock(&lock);

	session_send_mail();
	driver.cuMemFreeHost(context->mailbox);
	context->mailbox = NULL;
}
