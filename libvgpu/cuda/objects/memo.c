// SPDX-License-Identifier: MIT
#include <string.h>

#include "memo.h"

struct answer {
	uint64_t epoch;
	uint64_t scope;
	uint16_t number;
	size_t request_size;
	char bytes[]; /* the request, then the reply */
};

void memo_init(struct memo *memo)
{
	pthread_mutex_init(&memo->lock, NULL);
}

uint64_t memo_hash(uint64_t hash, const void *bytes, size_t size)
{
	for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
		uint64_t word = 0;

		memcpy(&word, (const char *)bytes + done, MIN(sizeof(word), size - done));
		hash = memo_mix(hash, word);
	}
	return hash;
}

static size_t request_size(const struct call *call)
{
	return call->request[0].iov_len + call->request[1].iov_len;
}

static struct answer **set_of(struct memo *memo, uint64_t scope, const struct call *call)
{
	uint64_t hash = memo_hash(call->number, &scope, sizeof(scope));

	for (int i = 0; i < 2; i++)
		hash = memo_hash(hash, call->request[i].iov_base, call->request[i].iov_len);
	return memo->answers[hash % MEMO_ANSWER_SETS];
}

static bool answers(const struct answer *answer, uint64_t scope, const struct call *call)
{
	const struct iovec *head = &call->request[0], *tail = &call->request[1];

	return answer && answer->scope == scope && answer->number == call->number &&
	       answer->request_size == request_size(call) &&
	       !memcmp(answer->bytes, head->iov_base, head->iov_len) &&
	       (!tail->iov_len ||
		!memcmp(answer->bytes + head->iov_len, tail->iov_base, tail->iov_len));
}

/* The way that holds the answer to @call, or else the one that was longest unused. */
static int way_of(struct answer **set, uint64_t scope, const struct call *call)
{
	int way = 0;

	while (way < MEMO_ANSWER_WAYS - 1 && !answers(set[way], scope, call))
		way++;
	return way;
}

static void put_first(struct answer **set, int vacated, struct answer *answer)
{
	for (int way = vacated; way; way--)
		set[way] = set[way - 1];
	set[0] = answer;
}

bool memo_recall(struct memo *memo, uint64_t scope, struct call *call)
{
	struct answer **set = set_of(memo, scope, call);
	bool known;
	int way;

	pthread_mutex_lock(&memo->lock);
	way = way_of(set, scope, call);
	known = answers(set[way], scope, call) && set[way]->epoch == memo->epoch;
	if (known) {
		memcpy(call->reply, set[way]->bytes + request_size(call), call->reply_size);
		put_first(set, way, set[way]);
	}
	pthread_mutex_unlock(&memo->lock);
	return known;
}

void memo_keep(struct memo *memo, uint64_t epoch, uint64_t scope, const struct call *call)
{
	struct answer *answer = malloc(sizeof(*answer) + request_size(call) + call->reply_size);
	struct answer **set = set_of(memo, scope, call);
	char *end;
	int way;

	if (!answer)
		return;
	*answer = (struct answer){ epoch, scope, call->number, request_size(call) };
	end = answer->bytes;
	for (int i = 0; i < 2; i++)
		if (call->request[i].iov_len)
			end = mempcpy(end, call->request[i].iov_base, call->request[i].iov_len);
	memcpy(end, call->reply, call->reply_size);

	pthread_mutex_lock(&memo->lock);
	way = way_of(set, scope, call);
	free(set[way]);
	put_first(set, way, answer);
	pthread_mutex_unlock(&memo->lock);
}

bool memo_is_accepted(struct memo *memo, uint64_t hash)
{
	for (int way = 0; way < MEMO_ACCEPTED_WAYS; way++)
		if (memo->accepted[hash % MEMO_ACCEPTED_SETS][way] == hash)
			return true;
	return false;
}

void memo_accept(struct memo *memo, uint64_t hash)
{
	_Atomic uint64_t *set = memo->accepted[hash % MEMO_ACCEPTED_SETS];

	for (int way = MEMO_ACCEPTED_WAYS - 1; way; way--)
		set[way] = set[way - 1];
	set[0] = hash;
}

void memo_forget_accepted(struct memo *memo, uint64_t hash)
{
	for (int way = 0; way < MEMO_ACCEPTED_WAYS; way++)
		if (memo->accepted[hash % MEMO_ACCEPTED_SETS][way] == hash)
			memo->accepted[hash % MEMO_ACCEPTED_SETS][way] = 0;
}
