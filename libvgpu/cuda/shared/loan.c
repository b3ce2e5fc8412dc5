// SPDX-License-Identifier: MIT
/* Only what a running graph has on loan is read or written. */
#include "loan.h"
#include "share.h"

void loan_count_launch(struct loan *loan, int change)
{
	struct shared *shared = &loan->host->shared;

	pthread_mutex_lock(&shared->twins.sending);
	pthread_mutex_lock(&shared->twins.lock);
	if (!loan->launches)
		LIST_INSERT_HEAD(&shared->loans, loan, others);
	loan->launches += change;
	if (!loan->launches)
		LIST_REMOVE(loan, others);
	pthread_mutex_unlock(&shared->twins.lock);
	pthread_mutex_unlock(&shared->twins.sending);
}

void loans_survey(struct twins *twins, struct twin *twin)
{
	uint64_t base = (uintptr_t)twin->memory;
	const struct loan *loan;
	struct slice side;

	LIST_FOREACH(loan, &container_of(twins, struct shared, twins)->loans, others) {
		for_each_side(side, loan) {
			uint64_t start = MAX(side.start, base);
			uint64_t end = MIN(slice_end(side), base + twin->size);

			if (start < end)
				twin_examine(twins, twin, start - base, end - start);
		}
	}
}

static uint64_t bits_below(uint64_t end, uint64_t line)
{
	return end <= line ? 0 : end - line >= LINE_SIZE ? UINT64_MAX : (1ULL << (end - line)) - 1;
}

bool loans_admit(struct twin *twin, const struct line *line)
{
	uint64_t address = (uintptr_t)twin->memory - twin->skew + line->offset, lent = 0;
	const struct loan *loan;

	LIST_FOREACH(loan, &((struct share *)twin)->host->shared.loans, others) {
		for (size_t i = 0; i < loan->count; i++) {
			struct slice destination = loan->copies[i].sides[0];

			lent |= bits_below(slice_end(destination), address) &
				~bits_below(destination.start, address);
		}
	}
	return !(line->changed & ~lent);
}
