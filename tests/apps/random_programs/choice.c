// SPDX-License-Identifier: MIT
#include "program.h"

const char *const choice_names[CHOICES] = {
	[DEVICE] = "device",
	[PAGEABLE] = "pageable",
	[COPIED] = "copied",
	[PINNED] = "pinned",
	[MAPPED] = "mapped",
	[REGISTERED] = "registered",
	[REGISTERED_MAPPED] = "registered-mapped",
	[MANAGED] = "managed",
	[ATTACHED] = "attached",
	[VARIABLE] = "variable",
	[PROGRAM] = "program",
	[HOST_FUNCTION] = "host-function",
	[KERNEL] = "kernel",
	[COPY] = "copy",
	[MEMSET] = "memset",
	[WRITE_VALUE] = "write-value",
	[ARGUMENT] = "argument",
	[PAST_THE_END] = "past-the-end",
	[BY_NAME] = "by-name",
	[SMALL_TABLE] = "small-table",
	[LARGE_TABLE] = "large-table",
	[SHARED_TABLE] = "shared-table",
	[STREAM_SYNC] = "stream-sync",
	[STREAM_QUERY] = "stream-query",
	[CONTEXT_SYNC] = "context-sync",
	[EVENT_SYNC] = "event-sync",
	[EVENT_QUERY] = "event-query",
	[ELAPSED_TIME] = "elapsed-time",
	[BLOCKING_DOWNLOAD] = "blocking-download",
	[FREE] = "free",
	[POLLED_FLAG] = "polled-flag",
	[WAIT_EVENT] = "wait-event",
	[WAIT_VALUE] = "wait-value",
	[POLLING_KERNEL] = "polling-kernel",
	[THROUGH_THREAD] = "through-thread",
	[SINGLE] = "single",
	[REWRITE] = "rewrite",
	[CROWD] = "crowd",
	[HELD] = "held",
	[TALK] = "talk",
	[GRAPH] = "graph",
	[REPLAY] = "replay",
	[TURNOVER] = "turnover",
	[ATTACH] = "attach",
	[PREFETCH] = "prefetch",
	[STALL] = "stall",
	[THREADS] = "threads",
	[TWO_DEVICES] = "two-devices",
	[LARGE_BUFFERS] = "large-buffers",
	[OTHER_CALLS] = "other-calls",
};

choices left_out;

static unsigned short dice[3];

void seed_dice(unsigned int seed)
{
	/* Spread, since neighbouring states start alike. */
	uint64_t spread = (seed + 1ULL) * 0x9e3779b97f4a7c15 >> 16;

	memcpy(dice, &spread, sizeof(dice));
}

size_t below(size_t limit)
{
	return (uint64_t)nrand48(dice) * limit >> 31;
}

bool one_in(size_t count)
{
	return !below(count);
}

enum choice choose(choices among, enum choice otherwise)
{
	among &= ~left_out;
	if (!among)
		return otherwise;
	for (size_t skipped = below(__builtin_popcountll(among)); skipped; skipped--)
		among &= among - 1;
	return __builtin_ctzll(among);
}
