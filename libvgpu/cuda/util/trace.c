// SPDX-License-Identifier: MIT
/*
 * The file is an array of Chrome's trace events, one to a line, whose closing bracket may be left
 * out. Each line is written when it happens, so no way of ending the process loses any, and the
 * last of each thread shows where it was.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/trace_format.h"
#include "base/descriptor.h"
#include "base/log.h"
#include "link/text.h"
#include "names.h"
#include "trace.h"

#define EXTENSION ".json"
#define DEFAULT_STEM "vgpu-trace"
/* Perfetto's viewer has no room for more. */
#define MAX_FILE_SIZE GIB
#define MAX_TEXT_SIZE 512

_Atomic bool trace_wanted = true;

static pthread_once_t settings_read = PTHREAD_ONCE_INIT;
static char stem[PATH_MAX]; /* absolute, since a child may have moved; empty for no trace */

static struct file {
	pthread_once_t created;
	int fd;
	pid_t pid;
	_Atomic int64_t room;
	char path[PATH_MAX + 32];
} file = { .created = PTHREAD_ONCE_INIT, .fd = -1 };

/* Set with the thread's first line. */
static __thread pid_t tid;

struct line {
	size_t length;
	char text[2 * MAX_TEXT_SIZE + 256];
};

static __attribute__((format(printf, 2, 3))) void add(struct line *line, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	line->length += vsnprintf(line->text + line->length, sizeof(line->text) - line->length,
				  format, arguments);
	va_end(arguments);
}

/* A line has room for one of these. */
static void add_text(struct line *line, const char *member, const char *text)
{
	char printable[MAX_TEXT_SIZE];

	snprintf(printable, sizeof(printable), "%s", text);
	add(line, "\"%s\":\"", member);
	for (text = vgpu_make_printable(printable); *text; text++) {
		if (*text == '"' || *text == '\\')
			line->text[line->length++] = '\\';
		line->text[line->length++] = *text;
	}
	add(line, "\",");
}

/* Members of "args" follow, each with its comma. */
static void start_line(struct line *line, char phase, const char *name)
{
	uint64_t now = vgpu_now_ns();

	line->length = 0;
	add(line, "{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d,\"ts\":%llu.%03llu,%s%s%s\"args\":{", phase,
	    file.pid, tid, now / NSEC_PER_USEC, now % NSEC_PER_USEC, name ? "\"name\":\"" : "",
	    name ?: "", name ? "\"," : "");
}

static void stop(const char *cause)
{
	if (atomic_exchange(&trace_wanted, false))
		vgpu_log("the trace in %s ends here: %s; trace a shorter run, or on another disk",
			 file.path, cause);
}

static void write_text(const char *text, size_t length)
{
	ssize_t written;

	if (atomic_fetch_sub(&file.room, length) < (int64_t)length) {
		stop("it is as large as it may be");
		return;
	}
	if (vgpu_descriptor_is_lost(file.fd)) {
		stop("the program has closed it");
		return;
	}
	written = write(file.fd, text, length);
	if (written != (ssize_t)length)
		stop(strerror(written < 0 ? errno : ENOSPC));
}

static void write_line(struct line *line)
{
	line->length -= line->text[line->length - 1] == ',';
	write_text(line->text, (char *)mempcpy(line->text + line->length, "}},\n", 4) - line->text);
}

static void write_name(const char *kind, const char *name)
{
	struct line line;

	start_line(&line, 'M', kind);
	add_text(&line, "name", name);
	write_line(&line);
}

/* Takes the first of STEM.json, STEM.1.json and so on that does not exist. */
static int create_unused(void)
{
	for (unsigned int number = 0;; number++) {
		int fd;

		snprintf(file.path, sizeof(file.path), "%s%s%.0u" EXTENSION, stem,
			 number ? "." : "", number);
		fd = open(file.path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0666);
		if (fd >= 0 || errno != EEXIST)
			return fd;
	}
}

static void create_file(void)
{
	struct rlimit limit;

	file.fd = vgpu_descriptor_keep(create_unused());
	if (file.fd < 0) {
		trace_wanted = false;
		vgpu_log("cannot create the trace %s: %m; set VGPU_TRACE to another file",
			 file.path);
		return;
	}
	/* A write past the limit would raise SIGXFSZ. */
	getrlimit(RLIMIT_FSIZE, &limit);
	file.room = (int64_t)MIN(limit.rlim_cur, MAX_FILE_SIZE);
	file.pid = getpid();
	vgpu_log("tracing to %s", file.path);
	write_text(TRACE_FIRST_LINE, strlen(TRACE_FIRST_LINE));
	write_name("process_name", program_invocation_short_name);
}

/* A child gets a file of its own, if it makes a call. */
static void forget_file(void)
{
	vgpu_descriptor_close(file.fd);
	file = (struct file){ .created = PTHREAD_ONCE_INIT, .fd = -1 };
	tid = 0;
}

static void read_settings(void)
{
	const char *value = vgpu_variable("VGPU_TRACE") ?: "0", *ending = "";
	static char name[PATH_MAX], folder[PATH_MAX]; /* too large for a small stack */
	char *dot;
	struct stat status;

	if (vgpu_trim(value, strlen(value), name, sizeof(name)))
		goto unusable;
	if (!strcmp(name, "0"))
		return;

	dot = strrchr(name, '.');
	if (!strcmp(name, "1"))
		strcpy(name, DEFAULT_STEM);
	else if (name[strlen(name) - 1] == '/')
		ending = DEFAULT_STEM;
	else if (!stat(name, &status) && S_ISDIR(status.st_mode))
		ending = "/" DEFAULT_STEM;
	else if (dot && !strcmp(dot, EXTENSION))
		*dot = '\0';

	if (name[0] != '/' && !getcwd(folder, sizeof(folder)))
		goto unusable;
	if (snprintf(stem, sizeof(stem), "%s%s%s%s", folder, folder[0] ? "/" : "", name, ending) <
		    (int)sizeof(stem) &&
	    !pthread_atfork(NULL, NULL, forget_file))
		return;
unusable:
	stem[0] = '\0';
	vgpu_log("cannot trace: VGPU_TRACE is too long, or this folder is gone; set another path");
}

static bool start_thread(void)
{
	char name[16] = "";

	pthread_once(&settings_read, read_settings);
	if (stem[0])
		pthread_once(&file.created, create_file);
	else
		trace_wanted = false;
	if (!trace_wanted)
		return false;

	tid = gettid();
	prctl(PR_GET_NAME, name);
	write_name("thread_name", name);
	return true;
}

static bool is_tracing(void)
{
	return trace_wanted && (tid || start_thread());
}

void trace_call(const char *name, struct trace_details details)
{
	struct line line;

	if (!is_tracing())
		return;
	start_line(&line, 'B', name);
	if (details.bytes)
		add(&line, "\"bytes\":%zu,", MIN(details.bytes, (size_t)INT64_MAX));
	if (details.stream)
		add(&line, "\"stream\":\"%p\",", details.stream);
	if (details.kernel)
		add_text(&line, "kernel", details.kernel);
	write_line(&line);
}

void trace_round_trip(const char *host)
{
	struct line line;

	if (!is_tracing())
		return;
	start_line(&line, 'B', TRACE_ROUND_TRIP);
	add_text(&line, "host", host);
	write_line(&line);
}

CUresult trace_end(CUresult result)
{
	struct line line;

	if (!trace_wanted || !tid)
		return result;
	start_line(&line, 'E', NULL);
	if (result)
		add_text(&line, "result", error_name(result));
	write_line(&line);
	return result;
}
