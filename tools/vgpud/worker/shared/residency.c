// SPDX-License-Identifier: MIT
/*
 * A GPU's writes set no dirty bit, and reading managed memory takes its pages from the GPU. With
 * the advice "read mostly", reading only copies them, and a write by the GPU takes this process's
 * copy away. So a page that is still mapped here is as it was last compared.
 */
#include <stdatomic.h>
#include <sys/resource.h>

#include "share.h"
#include "tools/vgpud/worker/driver/driver.h"
#include "tools/vgpud/worker/driver/findings.h"
#include "tools/vgpud/worker/transport/session.h"
#include "twin/pagemap.h"

/* A fault may bring back any other page of its granule too, and so hide a write. */
#define GRANULE (2 * MIB)

struct residency {
	struct share *share;
	_Atomic bool is_trusted;
	bool is_listed;	      /* its advice is this file's */
	bool is_programs_too; /* the program has given the same */
	uint64_t start, end;  /* of its whole granules */
	LIST_ENTRY(residency) others;
	_Atomic bool suspects[];
};

static const struct page_query absent = { .none = PAGE_PRESENT };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, residency) advised;

static struct residency *residency_of(struct twin *twin)
{
	return container_of(twin, struct share, twin)->residency;
}

static void suspect(void *argument, uint64_t start, uint64_t end)
{
	struct residency *residency = argument;

	start = ALIGN_DOWN(MAX(start, residency->start), GRANULE);
	for (; start < MIN(end, residency->end); start += GRANULE)
		residency->suspects[(start - residency->start) / GRANULE] = true;
}

static bool note_store(struct twin *twin, const struct line *line)
{
	uint64_t address = (uintptr_t)twin->memory - twin->skew + line->offset;

	suspect(residency_of(twin), address, address + LINE_SIZE);
	return true;
}

static long own_faults(void)
{
	struct rusage usage;

	getrusage(RUSAGE_THREAD, &usage);
	return usage.ru_minflt + usage.ru_majflt;
}

static void survey(struct twins *unused, struct twin *twin)
{
	struct residency *residency = residency_of(twin);
	uint64_t base = (uintptr_t)twin->memory, start = residency->start, end = residency->end;

	/* A scan takes about 2 ms for each GiB, and kernels mostly write where they wrote before.
	 */
	if (twins.may_glance && residency->is_trusted)
		twins.has_glanced = true;
	else if (!residency->is_trusted || !pagemap_scan(start, end, absent, suspect, residency))
		suspect(residency, start, end);

	twin_examine(&twins, twin, 0, start - base);
	for (uint64_t at = start; at < end; at += GRANULE) {
		_Atomic bool *is_suspect = &residency->suspects[(at - start) / GRANULE];
		long faults;

		if (!*is_suspect)
			continue;
		*is_suspect = false;
		faults = own_faults();
		if (twin_examine(&twins, twin, at - base, GRANULE) || faults != own_faults())
			*is_suspect = true;
	}
	twin_examine(&twins, twin, end - base, base + twin->size - end);
}

static CUresult advise(uint64_t start, uint64_t size, CUmem_advise advice)
{
	return driver.cuMemAdvise_v2(start, size, advice,
				     (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_HOST });
}

void residency_begin(struct share *share)
{
	uint64_t start = ALIGN_UP(share_start(share), GRANULE);
	uint64_t end = MAX(start, ALIGN_DOWN(share_start(share) + share->twin.size, GRANULE));
	struct residency *residency;

	if (advise(share_start(share), share->twin.size, CU_MEM_ADVISE_SET_READ_MOSTLY))
		return;
	residency = session_allocate(sizeof(*residency) + (end - start) / GRANULE);
	residency->share = share;
	residency->is_trusted = residency->is_listed = true;
	residency->start = start;
	residency->end = end;
	share->residency = residency;
	if (start < end && !findings.hides_writes) {
		suspect(residency, start, end);
		share->twin.survey = survey;
		share->twin.admits = note_store;
	}
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&advised, residency, others);
	pthread_mutex_unlock(&lock);
}

void residency_end(struct share *share)
{
	struct residency *residency = share->residency;

	pthread_mutex_lock(&lock);
	if (residency && residency->is_listed)
		LIST_REMOVE(residency, others);
	pthread_mutex_unlock(&lock);
	free(residency);
}

static struct residency *find_advised(uint64_t address)
{
	struct residency *each;

	LIST_FOREACH(each, &advised, others)
		if (address - share_start(each->share) < each->share->twin.size)
			break;
	return each;
}

/* The program gets the answers that it expects, and that memory is then compared whole. */
static void hand_advice_over(uint64_t address, size_t size, bool is_read_mostly)
{
	struct residency *residency;
	const struct share *share;

	pthread_mutex_lock(&lock);
	residency = find_advised(address);
	share = residency ? residency->share : NULL;
	if (share && is_read_mostly && address == share_start(share) && size == share->twin.size) {
		residency->is_programs_too = true;
	} else if (share) {
		residency->is_trusted = residency->is_listed = false;
		LIST_REMOVE(residency, others);
		if (!residency->is_programs_too)
			advise(share_start(share), share->twin.size,
			       CU_MEM_ADVISE_UNSET_READ_MOSTLY);
	}
	pthread_mutex_unlock(&lock);
}

/* Other advice gives way to "read mostly". */
CUresult shared_cuMemAdvise_v2(CUdeviceptr address, size_t size, CUmem_advise advice,
			       CUmemLocation location)
{
	if (advice == CU_MEM_ADVISE_SET_READ_MOSTLY || advice == CU_MEM_ADVISE_UNSET_READ_MOSTLY)
		hand_advice_over(address, size, advice == CU_MEM_ADVISE_SET_READ_MOSTLY);
	return driver.cuMemAdvise_v2(address, size, advice, location);
}

/* One to the CPU maps pages here that the GPU has written. */
CUresult shared_cuMemPrefetchAsync_v2(CUdeviceptr address, size_t size, CUmemLocation location,
				      unsigned int flags, CUstream stream)
{
	struct residency *residency;

	pthread_mutex_lock(&lock);
	residency = location.type == CU_MEM_LOCATION_TYPE_DEVICE ? NULL : find_advised(address);
	if (residency)
		residency->is_trusted = false;
	pthread_mutex_unlock(&lock);
	return driver.cuMemPrefetchAsync_v2(address, size, location, flags, stream);
}

CUresult shared_cuMemRangeGetAttribute(void *data, size_t data_size,
				       CUmem_range_attribute attribute, CUdeviceptr address,
				       size_t size)
{
	if (attribute == CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY)
		hand_advice_over(address, size, false);
	return driver.cuMemRangeGetAttribute(data, data_size, attribute, address, size);
}
