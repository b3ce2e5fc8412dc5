// SPDX-License-Identifier: MIT
/* Memory that twins are made of: both sides see each other's writes, and the GPU's can be found. */
#include <unistd.h>

#include "step.h"
#include "twin/pagemap.h"

static const struct page_query absent = { .none = PAGE_PRESENT };

static void check_both_ways(volatile uint32_t *word)
{
	*word = 11;
	rig_launch((uintptr_t)word);
	if (rig_download((uintptr_t)word) != rig_result(11))
		step_wrong("the GPU missed a write of the worker's");
	rig_upload((uintptr_t)word, 12);
	rig_launch((uintptr_t)word);
	MUST(cuStreamSynchronize, rig.stream);
	if (*word != rig_result(12))
		step_wrong("the worker missed a write of the GPU's");
}

void step_registered(void)
{
	void *page = (void *)rig.slices.pinned.start;
	CUdeviceptr on_device;

	if (!fence_open(page, getpagesize()))
		step_wrong("the addresses of pinned memory cannot be had");
	MUST(cuMemHostRegister_v2, page, getpagesize(),
	     CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
	MUST(cuMemHostGetDevicePointer_v2, &on_device, page, 0);
	if (on_device == (uintptr_t)page)
		check_both_ways(page);
	else
		step_note(
			LIMITED,
			"the GPU sees registered memory at another address, so kernels cannot use pinned memory; serve it from Linux itself, not from WSL");
}

static CUdeviceptr allocate_page(void)
{
	CUdeviceptr page;

	MUST(cuMemAllocManaged, &page, getpagesize(), CU_MEM_ATTACH_GLOBAL);
	return page;
}

void step_managed(void)
{
	CUdeviceptr page;

	if (!rig_claims(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS))
		return;
	page = allocate_page();
	rig_note_place("managed memory", page);
	check_both_ways((uint32_t *)page);
}

static void write_by_memset(CUdeviceptr page)
{
	MUST(cuMemsetD8Async, page, 1, 1, rig.stream);
}

static void write_by_upload(CUdeviceptr page)
{
	rig_upload(page, 1);
}

/* The write must unmap the page, and a download must not map it again. */
static bool shows(CUdeviceptr page, void (*write)(CUdeviceptr page))
{
	*(volatile uint32_t *)page = 0;
	if (pagemap_has(page, page + getpagesize(), absent))
		return false;
	write(page);
	return rig_download(page) == 1 && pagemap_has(page, page + getpagesize(), absent);
}

/* What worker/shared/residency.c rests on. */
void step_changes(void)
{
	CUdeviceptr page;

	if (rig.round->results[STEP_MANAGED].outcome != PASSED) {
		step_note(SKIPPED, "there is no managed memory");
		return;
	}
	page = allocate_page();
	if (!TRY(cuMemAdvise_v2, page, getpagesize(), CU_MEM_ADVISE_SET_READ_MOSTLY,
		 (CUmemLocation){ .type = CU_MEM_LOCATION_TYPE_HOST }) &&
	    shows(page, write_by_memset) && shows(page, write_by_upload) &&
	    (!rig.computes || shows(page, rig_launch)))
		step_note(PASSED, "found by where managed pages reside");
	else
		step_note(
			SKIPPED,
			"found by comparing, as the driver or Linux does not show where pages reside");
}
