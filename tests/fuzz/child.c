// SPDX-License-Identifier: MIT
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "child.h"

#define BUSY_LIMIT_NS (500 * NSEC_PER_MSEC * SLOWNESS)
#define WALL_LIMIT_NS (2 * NSEC_PER_SEC * SLOWNESS)

#ifdef WITH_LIBFUZZER
#define UNWATCHED __attribute__((no_sanitize("address", "undefined", "coverage")))
#else
#define UNWATCHED
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
extern char __start___sancov_cntrs[] __attribute__((weak));
extern char __stop___sancov_cntrs[] __attribute__((weak));
_Noreturn void __real__exit(int status);
_Noreturn void __wrap__exit(int status);

/* What the child covered, for the parent's libFuzzer. */
static char *coverage;

/* Instrumented, this loop would take longer than the input. */
UNWATCHED static void copy_coverage(volatile char *to, const char *from)
{
	for (const char *counter = __start___sancov_cntrs; counter < __stop___sancov_cntrs;
	     counter++)
		*to++ = *from++;
}

void __wrap__exit(int status)
{
	copy_coverage(coverage, __start___sancov_cntrs);
	__real__exit(EXIT_SUCCESS);
}

/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

const bool child_is_a_process = true;

static void stop(int signal)
{
	_exit(EXIT_SUCCESS);
}

static void stop_after(clockid_t clock, uint64_t ns)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN };
	timer_t timer;

	fuzz_assert(!timer_create(clock, &event, &timer));
	timer_settime(timer, 0, &(struct itimerspec){ .it_value = vgpu_timespec(ns) }, NULL);
}

void child_run(void (*body)(struct input input), struct input input)
{
	pid_t child;
	int status;

	if (!coverage) {
		coverage = mmap(NULL, __stop___sancov_cntrs - __start___sancov_cntrs + 1,
				PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
		forbid_sockets();
	}
	child = fork();
	fuzz_assert(child >= 0);
	if (!child) {
		signal(SIGRTMIN, stop);
		stop_after(CLOCK_PROCESS_CPUTIME_ID, BUSY_LIMIT_NS);
		stop_after(CLOCK_MONOTONIC, WALL_LIMIT_NS);
		body(input);
		_exit(EXIT_SUCCESS);
	}
	fuzz_assert(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && !status);
	copy_coverage(__start___sancov_cntrs, coverage);
}
