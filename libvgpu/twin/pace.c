// SPDX-License-Identifier: MIT
/* Naps are short while the two ends talk through memory, and grow when they fall silent. */
#include "twin/twin.h"

#define SHORTEST_NAP_NS (50 * NSEC_PER_USEC)
#define LONGEST_NAP_NS (2 * NSEC_PER_MSEC)
/* A round that compares much memory is followed by a nap this many times as long. */
#define NAP_PER_WORK 4

static uint64_t own_time_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * NSEC_PER_SEC + time.tv_nsec;
}

uint64_t twins_mirror(struct twins *twins, struct mirror_pace *pace)
{
	uint64_t work_ns = 0;
	bool talks = false;

	if (pace->rounds == twins->rounds && !pthread_mutex_trylock(&twins->sending)) {
		uint64_t start = own_time_ns();

		twins_send_changes(twins);
		pthread_mutex_unlock(&twins->sending);
		work_ns = own_time_ns() - start;
		talks = pace->frames != twins->frames;
	}
	pace->rounds = twins->rounds;
	pace->frames = twins->frames;
	pace->nap_ns = talks ? 0 : MIN(pace->nap_ns + pace->nap_ns / 4, LONGEST_NAP_NS);
	pace->nap_ns = MAX(pace->nap_ns, SHORTEST_NAP_NS);
	return MAX(pace->nap_ns, NAP_PER_WORK * work_ns);
}
