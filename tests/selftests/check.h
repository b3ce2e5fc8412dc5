/* SPDX-License-Identifier: GPL-2.0 */
#ifndef VGPU_SELFTESTS_CHECK_H
#define VGPU_SELFTESTS_CHECK_H

#include <errno.h>
#include <kselftest_harness.h>

/* An emulated guest on a busy machine can take many times the harness's usual 30 seconds. */
#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 120

/* The errno of a system call, or 0 if it succeeded. */
#define ERRNO_OF(call) ((long)(call) == -1 ? errno : 0)

#endif
