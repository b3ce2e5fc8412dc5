// SPDX-License-Identifier: MIT
/* Starts test workers and times their steps. After a failure, another worker takes the rest. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "step.h"
#include "tools/common/tool.h"
#include "tools/vgpud/confine/spawn.h"

struct tester {
	const char *driver;
	uint64_t limit_ns;
	int page_fd;
	struct round *page;
};

struct test_worker {
	pid_t pid;
	int progress;
};

bool step_went_wrong(const struct step_result *result)
{
	return result->outcome >= BUSY;
}

static struct test_worker start_worker(const struct tester *tester)
{
	struct test_worker worker;
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		tool_die(EXIT_FAILURE, "cannot make a pipe for the self-test: %m");
	tester->page->progress = ends[1];
	worker = (struct test_worker){ tool_fork(SIGKILL), ends[0] };
	if (worker.pid < 0)
		tool_die(EXIT_FAILURE, "cannot start a process for the self-test: %m");
	if (!worker.pid) {
		if (!fcntl(ends[1], F_SETFD, 0))
			spawn_execute(SELF_TEST_OPTION, tester->page_fd, tester->driver);
		tool_abort("cannot execute a worker for the self-test: %m");
	}
	close(ends[1]);
	return worker;
}

/* Returns its status. One that the driver does not let go is left to be collected later. */
static int end_worker(const struct tester *tester, struct test_worker worker)
{
	int status = 0, got;

	kill(worker.pid, SIGKILL);
	while ((got = spawn_await_byte(worker.progress, tester->limit_ns)) >= 0)
		;
	if (got == SPAWN_ENDED)
		waitpid(worker.pid, &status, 0);
	close(worker.progress);
	return status;
}

/* Or NULL if no more can be tried. */
static struct step_result *first_untried(struct round *round)
{
	for (enum step_id id = 0; id < STEP_COUNT; id++) {
		if (round->results[id].outcome == UNTRIED)
			return &round->results[id];
		if (id < FIRST_LATER_STEP && step_went_wrong(&round->results[id]))
			break;
	}
	return NULL;
}

/* Returns the worker if it is waiting to be ended, and otherwise ends it. */
static struct test_worker follow_worker(const struct tester *tester)
{
	struct test_worker worker = start_worker(tester);
	struct step_result *result;
	int got, status;

	do
		got = spawn_await_byte(worker.progress, tester->limit_ns);
	while (got >= 0 && got != STEP_COUNT);
	if (got == STEP_COUNT)
		return worker;

	status = end_worker(tester, worker);
	result = first_untried(tester->page);
	/* Having noted a failure, a worker ends by itself. */
	if (!result || (got == SPAWN_ENDED && !status))
		return (struct test_worker){};
	result->outcome = got == SPAWN_LATE ? LATE : CRASHED;
	if (got == SPAWN_LATE)
		snprintf(result->detail, sizeof(result->detail), "%.63s did not finish in %.0f s",
			 tester->page->call, (double)tester->limit_ns / NSEC_PER_SEC);
	else
		snprintf(result->detail, sizeof(result->detail),
			 "the worker ended in or after %.63s (%s)", tester->page->call,
			 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
	return (struct test_worker){};
}

/* What was late in @earlier, which may be NULL, is not waited for again. */
static struct round run_round(const struct tester *tester, const struct round *earlier,
			      enum fence_extent fence, unsigned int sandbox)
{
	struct test_worker exporter = {};
	struct round *round = tester->page;

	*round = (struct round){ .fence = fence, .sandbox = sandbox };
	for (enum step_id id = FIRST_LATER_STEP; earlier && id < STEP_COUNT; id++)
		if (earlier->results[id].outcome == LATE)
			round->results[id] = earlier->results[id];

	for (int tries = 0; tries <= STEP_COUNT && first_untried(round); tries++) {
		struct test_worker worker = follow_worker(tester);

		if (worker.pid && !exporter.pid)
			exporter = worker;
		else if (worker.pid)
			end_worker(tester, worker);
	}
	if (exporter.pid)
		end_worker(tester, exporter);
	return *round;
}

static unsigned int count_passed(const struct round *round)
{
	unsigned int count = 0;

	for (enum step_id id = 0; id < STEP_COUNT; id++)
		count += round->results[id].outcome != UNTRIED &&
			 !step_went_wrong(&round->results[id]);
	return count;
}

/* A driver that cannot have the addresses or the files that it wants mostly says so at once. */
static bool may_be_confinement(const struct round *round)
{
	for (enum step_id id = 0; id < STEP_COUNT; id++)
		if (step_went_wrong(&round->results[id]) &&
		    (round->results[id].outcome != LATE || id == STEP_DRIVER))
			return true;
	return false;
}

void self_test_run(struct self_test *test, const char *driver_path, unsigned int sandbox,
		   uint64_t limit_ns)
{
	struct tester tester = { .driver = driver_path,
				 .limit_ns = limit_ns,
				 .page_fd = spawn_create_memory("vgpu-self-test",
								sizeof(struct round)) };
	struct round best, other;
	bool started_late;

	tester.page = mmap(NULL, sizeof(struct round), PROT_READ | PROT_WRITE, MAP_SHARED,
			   tester.page_fd, 0);
	if (tester.page == MAP_FAILED)
		tool_die(EXIT_FAILURE, "cannot make memory for the self-test: %m");

	other = best = run_round(&tester, NULL, FENCE_ALL, sandbox);
	started_late = best.results[STEP_DRIVER].outcome == LATE;
	for (enum fence_extent fence = FENCE_HIGH; fence <= FENCE_NONE && may_be_confinement(&best);
	     fence++) {
		other = run_round(&tester, &other, fence, sandbox);
		if (count_passed(&other) > count_passed(&best))
			best = other;
	}
	if (sandbox && may_be_confinement(&best)) {
		other = run_round(&tester, &other, best.fence, 0);
		self_test_judge(test, &best, &other);
	} else {
		self_test_judge(test, &best, NULL);
	}
	test->was_late |= started_late;
	munmap(tester.page, sizeof(struct round));
	close(tester.page_fd);
}
