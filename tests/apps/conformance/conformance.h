/* SPDX-License-Identifier: MIT */
/*
 * What CUDA promises, as cases that must hold on any driver. Each case runs in a process of its
 * own, which starts before cuInit and frees nothing.
 */
#ifndef VGPU_TESTS_CONFORMANCE_H
#define VGPU_TESTS_CONFORMANCE_H

#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <unistd.h>

#include "base/util.h"

#ifdef __cplusplus
extern "C" {
#endif

enum case_flags {
	VGPU_ONLY = 1 << 0, /* vgpu promises it, but a driver need not */
	TWO_DEVICES = 1 << 1,
	LARGE = 1 << 2,	  /* moves hundreds of MiB */
	SM_90 = 1 << 3,	  /* needs that capability, and runs no kernel: a dry run can stand in */
	CUDA_13 = 1 << 4, /* uses its runtime, or a call that a driver for CUDA 12.4 lacks */
};

struct test_case {
	const char *name;
	unsigned int flags;
	void (*run)(void);
	struct test_case *next;
};

void add_case(struct test_case *test);
__attribute__((noreturn)) void skip_case(const char *reason);

#define CASE(subject, rule, flags)                                                                 \
	static void subject##_##rule(void);                                                        \
	__attribute__((constructor)) static void add_##subject##_##rule(void)                      \
	{                                                                                          \
		static struct test_case test = { #subject "." #rule, flags, subject##_##rule,      \
						 NULL };                                           \
		add_case(&test);                                                                   \
	}                                                                                          \
	static void subject##_##rule(void)

/* Checks: check.c. The first that fails ends the case. */

#define STRINGIFY(number) #number
#define AT_LINE(line) __FILE__ ":" STRINGIFY(line) ": "
#define HERE AT_LINE(__LINE__)

#define EXPECT(condition) ((condition) ? (void)0 : fail(HERE "%s is false", #condition))
#define EXPECT_EQ(actual, expected)                                                                \
	expect_equal(HERE #actual, (uint64_t)(actual), (uint64_t)(expected))
#define EXPECT_AT_MOST(actual, limit) expect_at_most(HERE #actual, actual, limit)
#define EXPECT_BYTES(actual, expected, size) expect_bytes(HERE #actual, actual, expected, size)
#define EXPECT_RESULT(call, expected)                                                              \
	expect_result(HERE #call, (CUresult)(call), (CUresult)(expected))
#define EXPECT_ERROR(call) EXPECT((call) != CUDA_SUCCESS)
#define OK(call) expect_result(HERE #call, (CUresult)(call), CUDA_SUCCESS)

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
void expect_equal(const char *what, uint64_t actual, uint64_t expected);
void expect_at_most(const char *what, uint64_t actual, uint64_t limit);
void expect_bytes(const char *what, const void *actual, const void *expected, size_t size);
void expect_result(const char *what, CUresult actual, CUresult expected);
const char *result_name(CUresult result);
/* Set by --go-on: one error in place of another fails the case only at its end. */
extern int go_on;
/* Says what the case was trying, should it fail. */
__attribute__((format(printf, 1, 2))) void trying(const char *format, ...);

/* How long a case waits for what should happen at once. It allows for an emulated guest. */
#define PATIENCE_NS (20 * NSEC_PER_SEC)

#define EVENTUALLY(condition)                                                                      \
	do {                                                                                       \
		uint64_t deadline = vgpu_now_ns() + PATIENCE_NS;                                   \
		while (!(condition)) {                                                             \
			if (vgpu_now_ns() > deadline)                                              \
				fail(HERE "%s never came true", #condition);                       \
			usleep(1000);                                                              \
		}                                                                                  \
	} while (0)

/* The host: host.c */

enum host_memory {
	PAGEABLE,
	PINNED
};

void *host_alloc(enum host_memory kind, size_t size);
void randomize(void *buffer, size_t size, uint64_t seed);
/* The path of a file that lies at @relative from this program's folder. */
char *beside_program(const char *relative);
pthread_t start_thread(void *(*function)(void *), void *argument);
void join_thread(pthread_t thread);
/* The child exits with status 0 when @function returns. */
pid_t start_child(void (*function)(void));
/* Returns the exit status, or 128 plus the signal. */
int wait_child(pid_t child);
/* Counts the open descriptors for which @matches is true. */
int count_descriptors(bool (*matches)(int fd));

/* The device: device.c */

struct device {
	CUdevice ordinal;
	CUcontext context;
	CUmodule module;
	CUfunction fill, mix, delay, hold;
	CUdeviceptr holds;
	CUstream side; /* releases holds */
};

/* The device that the functions below use. */
extern struct device gpu;

/* Makes the primary context current, and loads kernels.cu, since a later load could wait. */
void open_device(CUdevice ordinal);
int device_attribute(CUdevice_attribute attribute);
/* Skips the case unless the device has CU_DEVICE_ATTRIBUTE_@name. */
#define NEED(name)                                                                                 \
	(device_attribute(CU_DEVICE_ATTRIBUTE_##name) ? (void)0                                    \
						      : skip_case("the device lacks " #name))
CUfunction kernel(const char *name);
CUstream new_stream(unsigned int flags);
CUevent new_event(unsigned int flags);
CUdeviceptr device_alloc(size_t size);
CUdeviceptr new_word(uint32_t value);
/* Waits for @stream, and for no other. */
uint32_t read_word(CUdeviceptr word, CUstream stream);
CUresult launch_one(CUfunction function, CUstream stream, void **arguments);
void fill(CUdeviceptr words, uint32_t value, uint32_t count, CUstream stream);
/* Sets *@word to mixed(*@word, @value), which tells in what order values came. */
void mix(CUdeviceptr word, uint32_t value, CUstream stream);
/* Keeps @stream busy for DELAY_MS. */
void delay(CUstream stream);
/* Keeps @stream busy until release(), which fails if something has waited for that stream. */
CUdeviceptr hold(CUstream stream);
void release(CUdeviceptr held);
/* Allocates, launches and copies. */
void expect_usable(void);

#define DELAY_MS 100

static inline uint32_t mixed(uint32_t word, uint32_t value)
{
	return word * 31 + value;
}

static inline CUdeviceptr as_address(const void *pointer)
{
	return (CUdeviceptr)(uintptr_t)pointer;
}

static inline void *as_pointer(CUdeviceptr address)
{
	return (void *)(uintptr_t)address;
}

/* What vgpuctl status says: status.c */

struct usage {
	uint64_t round_trips, stream_bytes, window_bytes, device_memory;
	bool rdma, shm;
};

/* Returns false if the first host has no client with that process id. */
bool client_usage(pid_t pid, struct usage *usage);
/* What this process has used since @start, or in all if that is NULL. */
struct usage usage_since(const struct usage *start);

#ifdef __cplusplus
}
#endif

#endif
