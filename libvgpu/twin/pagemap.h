/* SPDX-License-Identifier: MIT */
/* PAGEMAP_SCAN, of Linux 6.7, which the headers that vgpu is built with may lack. */
#ifndef VGPU_TWIN_PAGEMAP_H
#define VGPU_TWIN_PAGEMAP_H

#include "base/util.h"

enum page_state {
	PAGE_WRITTEN = 1 << 1,
	PAGE_OF_A_FILE = 1 << 2,
	PAGE_PRESENT = 1 << 3,
	PAGE_SWAPPED = 1 << 4,
};

struct page_query {
	uint64_t all, any, none; /* of these states */
	bool protect;		 /* so that the next write to a page that is found is seen */
};

/* Calls @found for each run of this process's pages that fits. False if Linux cannot tell. */
bool pagemap_scan(uint64_t start, uint64_t end, struct page_query query,
		  void (*found)(void *argument, uint64_t start, uint64_t end), void *argument);
/* Whether it can tell, and some page fits. */
bool pagemap_has(uint64_t start, uint64_t end, struct page_query query);

#endif
