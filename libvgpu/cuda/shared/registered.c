// SPDX-License-Identifier: MIT
/* Memory that is registered again is shared again, since a GPU may still hold its address. */
#include "base/order.h"
#include "share.h"

#define REMEMBERED 256

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ended {
	struct host *host;
	struct slice range;
} ended[REMEMBERED];
static size_t ended_count;

void registrations_remember(const struct share *share)
{
	pthread_mutex_lock(&lock);
	ended[ended_count++ % REMEMBERED] =
		(struct ended){ share->host, { share_start(share), share->twin.size } };
	pthread_mutex_unlock(&lock);
}

bool registrations_recall(const struct allocation *registered, const struct host *host)
{
	bool found = false;

	pthread_mutex_lock(&lock);
	for (struct ended *each = ended; each < ended + MIN(ended_count, REMEMBERED); each++) {
		if (each->host == host && !order_ranges(each->range.start, each->range.size,
							registered->start, registered->size)) {
			each->host = NULL;
			found = true;
		}
	}
	pthread_mutex_unlock(&lock);
	return found;
}
