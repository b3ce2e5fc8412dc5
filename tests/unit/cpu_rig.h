/* SPDX-License-Identifier: MIT */
/* For tests of the CPU device's driver. Each gets a new context on the first of two devices. */
#ifndef VGPU_TESTS_CPU_RIG_H
#define VGPU_TESTS_CPU_RIG_H

#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#include <cmocka.h>

#define OK(call) assert_int_equal(call, CUDA_SUCCESS)
#define FAILS(error, call) assert_int_equal(call, CUDA_ERROR_##error)
#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

#define PTX_HEADER ".version 8.0\n.target sm_75\n.address_size 64\n"
#define ON_DEVICE(ordinal) ((CUmemLocation){ CU_MEM_LOCATION_TYPE_DEVICE, ordinal })

extern const char rig_ptx[];
extern CUcontext rig_context;
extern CUmodule rig_module;
extern CUstream rig_stream; /* non-blocking */

int rig_set_up(void **state);
int rig_tear_down(void **state);

/*
 * The kernels take an address and a 64-bit value, and run as one thread:
 *   append      *address = *address * 10 + value
 *   count_down  sets conditional handle value to --*address
 *   fetch       *address = texel *address of 1D texture value
 *   store       writes *address to the start of 1D surface value
 *   allocate    *(uint64_t *)address = malloc(value)
 */
CUfunction rig_function(const char *name);
CUresult rig_launch(const char *name, CUstream stream, CUdeviceptr address, uint64_t value);
#define rig_append(stream, address, digit) OK(rig_launch("append", stream, address, digit))

CUstream rig_new_stream(unsigned int flags);
CUevent rig_new_event(void);
CUdeviceptr rig_new_word(void);
_Atomic uint32_t *rig_new_pinned_word(void);
/* Waits for the context first. */
uint32_t rig_read(CUdeviceptr address);
/* Holds @stream until 1 is stored in the result. */
_Atomic uint32_t *rig_hold(CUstream stream);
/* Long enough for work that is wrongly free to run to have done so. */
void rig_settle(void);
/* Fails the test unless *@word becomes @value within a minute. */
void rig_await(const _Atomic uint32_t *word, uint32_t value);
/* A host function that adds 1 to an _Atomic uint32_t. */
void rig_count(void *word);

#endif
