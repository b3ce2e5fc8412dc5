/* SPDX-License-Identifier: MIT */
#ifndef VGPU_BASE_RACY_H
#define VGPU_BASE_RACY_H

/*
 * These tell only TSan anything. racy_reads_*() enclose reads that another thread may write under,
 * by design. remote_release() and remote_acquire() on one @object state an order that another
 * process enforces.
 */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>

void AnnotateIgnoreReadsBegin(const char *file, int line);
void AnnotateIgnoreReadsEnd(const char *file, int line);
#define racy_reads_begin() AnnotateIgnoreReadsBegin(__FILE__, __LINE__)
#define racy_reads_end() AnnotateIgnoreReadsEnd(__FILE__, __LINE__)
#define remote_release(object) __tsan_release(object)
#define remote_acquire(object) __tsan_acquire(object)
#else
#define racy_reads_begin() ((void)0)
#define racy_reads_end() ((void)0)
#define remote_release(object) ((void)(object))
#define remote_acquire(object) ((void)(object))
#endif

#endif
