/* SPDX-License-Identifier: MIT */
/* These tell only TSan anything. It may be in the program though this code was built without. */
#ifndef VGPU_BASE_RACY_H
#define VGPU_BASE_RACY_H

#include <stdbool.h>

#pragma GCC visibility push(default)
void AnnotateIgnoreReadsBegin(const char *file, int line) __attribute__((weak));
void AnnotateIgnoreReadsEnd(const char *file, int line) __attribute__((weak));
void AnnotateHappensBefore(const char *file, int line, const void *object) __attribute__((weak));
void AnnotateHappensAfter(const char *file, int line, const void *object) __attribute__((weak));
#pragma GCC visibility pop

#define tsan_is_present() (AnnotateHappensBefore != 0)
#define tell_tsan(wanted, what, ...) ((wanted) ? what(__FILE__, __LINE__, ##__VA_ARGS__) : (void)0)

#ifdef __SANITIZE_THREAD__
#define BUILT_WITH_TSAN true
#else
#define BUILT_WITH_TSAN false
#endif

/* Enclose reads that another thread may write under, by design. */
#define racy_reads_begin() tell_tsan(BUILT_WITH_TSAN, AnnotateIgnoreReadsBegin)
#define racy_reads_end() tell_tsan(BUILT_WITH_TSAN, AnnotateIgnoreReadsEnd)

/* On one @object, these state an order that another process enforces. */
#define remote_release(object) tell_tsan(tsan_is_present(), AnnotateHappensBefore, object)
#define remote_acquire(object) tell_tsan(tsan_is_present(), AnnotateHappensAfter, object)

/*
 * Of code that was built without it, TSan sees the calls of libc but not the atomics that order
 * them. So it is kept from looking, at reads and writes alike, as it cannot look at a GPU.
 */
#define tsan_is_half_blind() (!BUILT_WITH_TSAN && tsan_is_present())
#define unseen_begin() tell_tsan(tsan_is_half_blind(), AnnotateIgnoreReadsBegin)
#define unseen_end() tell_tsan(tsan_is_half_blind(), AnnotateIgnoreReadsEnd)

#endif
