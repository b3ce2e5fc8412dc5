// SPDX-License-Identifier: MIT
#include <pthread.h>
#include <string.h>

#include "mail.h"

struct letter {
	const struct mailbox *mailbox;
	struct mail_slot *slot;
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

bool mail_has_room(void)
{
	return letter_count < MAX_LETTERS;
}

struct mail_slot *mail_add(struct mailbox *mailbox, uint64_t transfer, uint32_t size)
{
	struct mail_slot *slot = mailbox->slots;

	pthread_mutex_lock(&lock);
	while (slot->taken)
		slot++;
	slot->taken = true;
	slot->arrived = false;
	letters[letter_count++] = (struct letter){ mailbox, slot, transfer, size };
	pthread_mutex_unlock(&lock);
	return slot;
}

/* Its bytes are not to be had, so the client only hears that it is over. */
static void cancel(struct letter *letter)
{
	letter->size = 0;
	letter->slot->arrived = true;
}

void mail_cancel_newest(void)
{
	pthread_mutex_lock(&lock);
	cancel(&letters[letter_count - 1]);
	pthread_mutex_unlock(&lock);
}

void mail_forget_newest(void)
{
	pthread_mutex_lock(&lock);
	letter_count--;
	pthread_mutex_unlock(&lock);
}

void mail_cancel_all(const struct mailbox *mailbox)
{
	pthread_mutex_lock(&lock);
	for (unsigned int i = 0; i < letter_count; i++)
		if (letters[i].mailbox == mailbox && !letters[i].slot->arrived)
			cancel(&letters[i]);
	pthread_mutex_unlock(&lock);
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
