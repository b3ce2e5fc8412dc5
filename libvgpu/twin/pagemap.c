// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>

#include "base/descriptor.h"
#include "twin/pagemap.h"

#define RUNS_AT_ONCE 32
#define SCAN_PROTECTS 1
#define SCAN_FAILS_UNLESS_TRACKED 2

struct run {
	uint64_t start, end, states;
};

struct scan {
	uint64_t size, flags;
	uint64_t start, end, reached;
	uint64_t runs, run_count, max_pages;
	uint64_t inverted, all, any, returned;
};

static int pagemap;

static void open_pagemap(void)
{
	pagemap = vgpu_descriptor_lift(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
}

bool pagemap_scan(uint64_t start, uint64_t end, struct page_query query,
		  void (*found)(void *argument, uint64_t start, uint64_t end), void *argument)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct run runs[RUNS_AT_ONCE] = {};
	struct scan scan = {
		.size = sizeof(scan),
		.flags = query.protect ? SCAN_PROTECTS | SCAN_FAILS_UNLESS_TRACKED : 0,
		.end = end,
		.runs = (uintptr_t)runs,
		.run_count = RUNS_AT_ONCE,
		.inverted = query.none,
		.all = query.all | query.none,
		.any = query.any,
		.returned = query.all | query.none,
	};

	pthread_once(&once, open_pagemap);
	for (scan.start = start; scan.start < end; scan.start = scan.reached) {
		int count = ioctl(pagemap, _IOWR('f', 16, struct scan), &scan);

		if (count < 0)
			return false;
		for (int i = 0; i < count; i++)
			found(argument, runs[i].start, runs[i].end);
	}
	return true;
}

static void note(void *has, uint64_t start, uint64_t end)
{
	*(bool *)has = true;
}

bool pagemap_has(uint64_t start, uint64_t end, struct page_query query)
{
	bool has = false;

	return pagemap_scan(start, end, query, note, &has) && has;
}
