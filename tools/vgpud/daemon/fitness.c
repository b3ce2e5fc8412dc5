// SPDX-License-Identifier: MIT
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "fitness.h"
#include "tools/common/tool.h"

/* For each step, beyond the time that the driver takes to start. */
#define QUICK_NS (3 * NSEC_PER_SEC)
#define PATIENT_NS (30 * NSEC_PER_SEC)

static pid_t tester;
static struct retest {
	struct self_test test;
	bool is_done;
} * retest;

static void run(const struct host *host, struct self_test *test, uint64_t limit_ns)
{
	self_test_run(test, host->driver, host->sandbox, limit_ns + host->driver_start_ns);
}

static bool is_unfit(const struct self_test *test)
{
	return test->findings.unfit.text[0];
}

static void log_troubles(const struct self_test *test)
{
	for (const struct self_test_line *line = test->lines; line < test->lines + test->line_count;
	     line++)
		if (line->grade >= GRADE_WARNING)
			vgpu_log_at(line->grade == GRADE_FAULT ? LOG_ERR : LOG_WARNING,
				    "self-test, %s: %s", line->step, line->detail.text);
}

void fitness_print(struct host *host)
{
	struct self_test *test = &host->self_test;

	run(host, test, QUICK_NS);
	for (const struct self_test_line *line = test->lines; line < test->lines + test->line_count;
	     line++)
		printf("%-7s  %-*s%s\n", self_test_grades[line->grade],
		       line->detail.text[0] ? 12 : 0, line->step, line->detail.text);
	tool_exit(is_unfit(test) ? EXIT_FAILURE : EXIT_SUCCESS);
}

void fitness_prove(struct host *host)
{
	run(host, &host->self_test, QUICK_NS);
	log_troubles(&host->self_test);
	if (is_unfit(&host->self_test) && !host->self_test.was_late)
		tool_exit(EXIT_FAILURE);

	retest = mmap(NULL, sizeof(*retest), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	if (retest == MAP_FAILED)
		tool_die(EXIT_FAILURE, "out of memory");
}

static void start_retest(const struct host *host)
{
	retest->is_done = false;
	tester = tool_fork(SIGKILL);
	if (tester)
		return;
	/* Applicants' sockets must close when the daemon closes them. */
	close_range(STDERR_FILENO + 1, ~0U, 0);
	run(host, &retest->test, PATIENT_NS);
	retest->is_done = true;
	_exit(EXIT_SUCCESS);
}

void fitness_follow_up(struct host *host)
{
	if (host->self_test.was_late)
		start_retest(host);
}

static bool grades_differ(const struct self_test *one, const struct self_test *other)
{
	for (unsigned int i = 0; i < one->line_count; i++)
		if (one->lines[i].grade != other->lines[i].grade)
			return true;
	return false;
}

static void take_retest(struct host *host)
{
	struct self_test *test = &host->self_test;
	bool is_news = grades_differ(test, &retest->test);

	*test = retest->test;
	if (is_news) {
		vgpu_log_at(LOG_NOTICE, "the self-test has run again, and new workers go by that");
		log_troubles(test);
	}
	/* Clients are being refused, for what may be no more than another program's long kernel. */
	if (is_unfit(test) && test->was_late)
		start_retest(host);
}

void fitness_note_end(struct host *host, pid_t child, bool was_worker)
{
	if (child == tester) {
		tester = 0;
		if (retest->is_done)
			take_retest(host);
	} else if (was_worker && tester <= 0 && host->self_test.was_busy) {
		start_retest(host);
	}
}
