// SPDX-License-Identifier: MIT
/* Runs one program for each seed, and prints a digest of all that it and its kernels read. */
#include <getopt.h>
#include <inttypes.h>
#include <pthread.h>
#include <unistd.h>

#include "program.h"

#define EXIT_USAGE 2

struct program program;
uint64_t patience_ns = 30 * NSEC_PER_SEC;

static _Atomic uint64_t started_ns;

static __attribute__((noreturn)) void usage(void)
{
	fputs("usage: random_programs [--print] [--patience SECONDS] [--without NAME,...] FIRST_SEED [COUNT]\n"
	      "names:",
	      stderr);
	for (int i = 0; i < CHOICES; i++)
		fprintf(stderr, " %s", choice_names[i]);
	fputc('\n', stderr);
	exit(EXIT_USAGE);
}

static unsigned int parse_number(const char *text)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);

	if (end == text || *end || number > INT_MAX)
		usage();
	return number;
}

static void leave_out(char *names)
{
	for (char *name; (name = strsep(&names, ","));) {
		int i = 0;

		while (i < CHOICES && strcmp(name, choice_names[i]) != 0)
			i++;
		if (i == CHOICES)
			usage();
		left_out |= ONE(i);
	}
}

static void *watch(void *unused)
{
	for (;; sleep(1)) {
		uint64_t since = started_ns;

		if (vgpu_now_ns() - since > patience_ns)
			fail("it hangs");
	}
	return NULL;
}

int main(int argc, char **argv)
{
	static const struct option options[] = { { "print", no_argument, NULL, 'p' },
						 { "patience", required_argument, NULL, 't' },
						 { "without", required_argument, NULL, 'w' },
						 {} };
	unsigned int first, count;
	int option, device_count;
	bool print = false;
	pthread_t watcher;

	while ((option = getopt_long(argc, argv, "", options, NULL)) != -1) {
		if (option == 'p')
			print = true;
		else if (option == 't')
			patience_ns = parse_number(optarg) * NSEC_PER_SEC;
		else if (option == 'w')
			leave_out(optarg);
		else
			usage();
	}
	if (optind == argc || argc - optind > 2)
		usage();
	first = parse_number(argv[optind]);
	count = argv[optind + 1] ? parse_number(argv[optind + 1]) : 1;

	setlinebuf(stdout);
	started_ns = vgpu_now_ns();
	if (pthread_create(&watcher, NULL, watch, NULL))
		fail("no thread can be started");
	device_count = open_devices();

	for (unsigned int seed = first; seed < first + count; seed++) {
		started_ns = vgpu_now_ns();
		draw_program(seed, device_count);
		if (print)
			print_program(stdout);
		run_program();
		printf("seed %u %016" PRIx64 "\n", seed, (uint64_t)digest);
		discard_program();
	}
	return EXIT_SUCCESS;
}
