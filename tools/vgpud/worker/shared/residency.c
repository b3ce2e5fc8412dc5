// SPDX-License-Identifier: MIT
/*
 * A GPU's writes set no dirty bit, and reading managed memory takes its pages from the GPU. With
 * the advice "read mostly", reading only copies them, and a write by the GPU takes this process's
 * copy away. So a page that is still mapped here is as it was last compared.
 */
#include <stdatomic.h>
#include <sys/resource.h>
#include <unistd.h>

#include "share.h"
#include "tools/vgpud/worker/ledger.h"
#include "tools/vgpud/worker/session.h"
#include "twin/pagemap.h"

/* A fault may bring back any other page of its granule too, and so hide a write. */
#define GRANULE (2 * MIB)
#define PROBE_PATIENCE_NS (200 * NSEC_PER_MSEC)

struct residency {
	struct share *share;
	_Atomic bool advised;
	uint64_t start, end; /* of its whole granules */
	LIST_ENTRY(residency) others;
	_Atomic bool suspects[];
};

static const struct page_query absent = { .none = PAGE_PRESENT };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, residency) advised;
static struct driver next;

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
	if (twins.may_glance && residency->advised)
		twins.has_glanced = true;
	else if (!residency->advised || !pagemap_scan(start, end, absent, suspect, residency))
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
	return next.cuMemAdvise_v2(start, size, advice,
				   (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_HOST });
}

/* The stream may share a queue with one that waits for the program. */
static CUresult write_by_gpu(CUdeviceptr page, CUstream stream)
{
	uint64_t deadline = vgpu_now_ns() + PROBE_PATIENCE_NS;
	CUresult result = driver.cuMemsetD8Async(page, 2, 1, stream) ?: CUDA_ERROR_NOT_READY;

	while (result == CUDA_ERROR_NOT_READY && vgpu_now_ns() < deadline) {
		usleep(50);
		result = driver.cuStreamQuery(stream);
	}
	return result;
}

/* The page is left to its context, since a free would wait for the program's kernels. */
static CUresult probe(bool *shows, CUstream stream)
{
	size_t size = getpagesize();
	CUdeviceptr page;
	char copied = 0;
	CUresult result = unledgered.cuMemAllocManaged(&page, size, CU_MEM_ATTACH_GLOBAL)
				  ?: advise(page, size, CU_MEM_ADVISE_SET_READ_MOSTLY);

	if (result)
		return result;
	*(volatile char *)page = 1;
	*shows = !pagemap_has(page, page + size, absent);
	/* A copy must not map the page here either. */
	result = write_by_gpu(page, stream) ?: driver.cuMemcpyDtoHAsync_v2(&copied, page, 1, stream)
			 ?: driver.cuStreamSynchronize(stream);
	*shows &= !result && copied == 2 && pagemap_has(page, page + size, absent);
	return result;
}

/* Nothing rests on this until the driver, and Linux, have shown it once. */
bool residency_shows_writes(void)
{
	static _Atomic bool known, shows;
	bool shown = false;
	CUstream stream;

	if (known || driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING))
		return shows;
	if (probe(&shown, stream) != CUDA_ERROR_NOT_READY) {
		shows = shown;
		known = true;
	}
	driver.cuStreamDestroy_v2(stream);
	return shows;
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
	residency->advised = true;
	residency->start = start;
	residency->end = end;
	share->residency = residency;
	if (start < end && residency_shows_writes()) {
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
	if (residency && residency->advised)
		LIST_REMOVE(residency, others);
	pthread_mutex_unlock(&lock);
	free(residency);
}

/* Memory that the program steers itself gets its own advice back, and is compared whole. */
static void withdraw_advice(uint64_t address)
{
	struct residency *each;

	pthread_mutex_lock(&lock);
	LIST_FOREACH(each, &advised, others)
		if (address - share_start(each->share) < each->share->twin.size)
			break;
	if (each) {
		each->advised = false;
		LIST_REMOVE(each, others);
		advise(share_start(each->share), each->share->twin.size,
		       CU_MEM_ADVISE_UNSET_READ_MOSTLY);
	}
	pthread_mutex_unlock(&lock);
}

static CUresult take_advice(CUdeviceptr address, size_t size, CUmem_advise advice,
			    CUmemLocation location)
{
	withdraw_advice(address);
	return next.cuMemAdvise_v2(address, size, advice, location);
}

static CUresult prefetch(CUdeviceptr address, size_t size, CUmemLocation location,
			 unsigned int flags, CUstream stream)
{
	if (location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		withdraw_advice(address);
	return next.cuMemPrefetchAsync_v2(address, size, location, flags, stream);
}

static CUresult get_attribute(void *data, size_t data_size, CUmem_range_attribute attribute,
			      CUdeviceptr address, size_t size)
{
	if (attribute == CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY)
		withdraw_advice(address);
	return next.cuMemRangeGetAttribute(data, data_size, attribute, address, size);
}

void residency_open(void)
{
	next = driver;
	driver.cuMemAdvise_v2 = take_advice;
	driver.cuMemPrefetchAsync_v2 = prefetch;
	driver.cuMemRangeGetAttribute = get_attribute;
}
