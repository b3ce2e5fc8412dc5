// SPDX-License-Identifier: MIT
#include <fnmatch.h>
#include <getopt.h>
#include <signal.h>
#include <sys/wait.h>

#include "conformance.h"

#define CASE_LIMIT_SECONDS 300
#define EXIT_USAGE 2
#define EXIT_SKIPPED 77

enum outcome {
	PASSED,
	FAILED,
	SKIPPED,
	OUTCOMES
};

static const char usage[] = "usage: conformance [OPTION]... [PATTERN]...\n"
			    "Runs the cases that match a shell PATTERN, or all of them.\n"
			    "  --list    name the cases and their flags instead\n"
			    "  --direct  the driver is not vgpu: skip the cases flagged vgpu-only\n"
			    "  --quick   skip the cases flagged large\n"
			    "  --go-on   after a wrong error code, run the rest of the case\n";

static struct test_case *cases;
static const struct test_case *running;
static int list, direct, quick;

void add_case(struct test_case *test)
{
	struct test_case **place = &cases;

	while (*place && strcmp((*place)->name, test->name) < 0)
		place = &(*place)->next;
	test->next = *place;
	*place = test;
}

static bool is_wanted(const struct test_case *test, char **patterns, int count)
{
	for (int i = 0; i < count; i++)
		if (!fnmatch(patterns[i], test->name, 0))
			return true;
	return !count;
}

static bool names_a_case(char *pattern)
{
	for (const struct test_case *test = cases; test; test = test->next)
		if (is_wanted(test, &pattern, 1))
			return true;
	return false;
}

static void describe(const struct test_case *test)
{
	printf("%s%s%s%s%s%s\n", test->name, test->flags & VGPU_ONLY ? " vgpu-only" : "",
	       test->flags & TWO_DEVICES ? " two-devices" : "", test->flags & LARGE ? " large" : "",
	       test->flags & SM_90 ? " sm-90" : "", test->flags & CUDA_13 ? " cuda-13" : "");
}

static int device_count(void)
{
	int count;

	OK(cuInit(0));
	OK(cuDeviceGetCount(&count));
	return count;
}

void skip_case(const char *reason)
{
	printf("skip %s: %s\n", running->name, reason);
	exit(EXIT_SKIPPED);
}

static void run_here(const struct test_case *test)
{
	running = test;
	alarm(CASE_LIMIT_SECONDS);
	if (direct && test->flags & VGPU_ONLY)
		skip_case("holds only through vgpu");
	if (quick && test->flags & LARGE)
		skip_case("too large for --quick");
	if (test->flags & TWO_DEVICES && device_count() < 2)
		skip_case("needs two devices");
	if (test->flags & SM_90 && device_count() &&
	    device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) < 9)
		skip_case("needs compute capability 9.0");
	test->run();
	exit(EXIT_SUCCESS);
}

static enum outcome run(const struct test_case *test)
{
	pid_t child = fork();
	int status;

	EXPECT(child >= 0);
	if (!child)
		run_here(test);
	EXPECT(waitpid(child, &status, 0) == child);
	if (WIFSIGNALED(status)) {
		printf("FAIL %s: %s\n", test->name, strsignal(WTERMSIG(status)));
		return FAILED;
	}
	if (WEXITSTATUS(status) == EXIT_SKIPPED)
		return SKIPPED;
	printf("%s %s\n", status ? "FAIL" : "ok", test->name);
	return status ? FAILED : PASSED;
}

static void parse_options(int argc, char **argv)
{
	static const struct option options[] = {
		{ "list", no_argument, &list, true },	{ "direct", no_argument, &direct, true },
		{ "quick", no_argument, &quick, true }, { "go-on", no_argument, &go_on, true },
		{ "help", no_argument, NULL, 'h' },	{},
	};
	int option;

	while ((option = getopt_long(argc, argv, "h", options, NULL)) != -1) {
		if (option) {
			fputs(usage, option == 'h' ? stdout : stderr);
			exit(option == 'h' ? EXIT_SUCCESS : EXIT_USAGE);
		}
	}
	for (int i = optind; i < argc; i++) {
		if (!names_a_case(argv[i])) {
			fprintf(stderr, "conformance: no case matches %s; see --list\n", argv[i]);
			exit(EXIT_USAGE);
		}
	}
}

int main(int argc, char **argv)
{
	int counts[OUTCOMES] = {};

	/* A child must inherit no unwritten output. */
	setlinebuf(stdout);
	parse_options(argc, argv);
	for (const struct test_case *test = cases; test; test = test->next) {
		if (!is_wanted(test, argv + optind, argc - optind))
			continue;
		if (list)
			describe(test);
		else
			counts[run(test)]++;
	}
	if (!list)
		printf("conformance cases: %d ok, %d failed, %d skipped\n", counts[PASSED],
		       counts[FAILED], counts[SKIPPED]);
	return counts[FAILED] ? EXIT_FAILURE : EXIT_SUCCESS;
}
