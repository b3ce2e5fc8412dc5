// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/handshake.h"
#include "tools/common/tool.h"

__attribute__((format(printf, 1, 0))) static void log_error(const char *format, va_list arguments)
{
	struct vgpu_error error;

	vsnprintf(error.text, sizeof(error.text), format, arguments);
	vgpu_log_at(LOG_ERR, "%s", error.text);
}

void tool_fill_standard_descriptors(void)
{
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0)
			open("/", O_PATH | O_CLOEXEC);
}

void tool_die(int status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_error(format, arguments);
	va_end(arguments);
	exit(status);
}

void tool_abort(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_error(format, arguments);
	va_end(arguments);
	_exit(EXIT_FAILURE);
}

void tool_exit(int status)
{
	if (fflush(stdout) || ferror(stdout))
		tool_die(EXIT_FAILURE, "cannot write to standard output: %m");
	exit(status);
}

void tool_print_version(void)
{
	printf("%s %s (protocol %d)\n", vgpu_log_prefix, VGPU_VERSION, VGPU_PROTOCOL_VERSION);
	tool_exit(EXIT_SUCCESS);
}

int tool_next_option(int argc, char **argv, const char *letters, const struct option *options)
{
	int first = optind ? optind : 1;
	int option = getopt_long(argc, argv, letters, options, NULL);

	if (option == ':')
		tool_die(EXIT_USAGE, "%s needs a value; see \"%s --help\"", argv[optind - 1],
			 vgpu_log_prefix);
	/* Within a cluster of letters, optind has not moved on. */
	if (option == '?')
		tool_die(EXIT_USAGE, "%s is not an option here; see \"%s --help\"",
			 argv[optind > first && argv[optind - 1][0] == '-' ? optind - 1 : optind],
			 vgpu_log_prefix);
	return option;
}

void tool_find(const char *relative, char path[PATH_MAX])
{
	char self[PATH_MAX];

	if (!realpath("/proc/self/exe", self))
		tool_die(EXIT_FAILURE, "cannot find this program's file: %m; mount /proc");
	snprintf(path, PATH_MAX, "%s/%s", dirname(dirname(self)), relative);
	if (access(path, F_OK))
		tool_die(EXIT_FAILURE, "cannot find %s: %m; build or install vgpu again", path);
}

pid_t tool_fork(int signal)
{
	pid_t parent = getpid();
	pid_t child = fork();
	sigset_t none;

	if (child)
		return child;
	if (prctl(PR_SET_PDEATHSIG, signal) || getppid() != parent)
		_exit(EXIT_FAILURE);
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	return 0;
}

int tool_watch_process(pid_t pid)
{
	return (int)syscall(SYS_pidfd_open, pid, 0);
}

void tool_kill_watched(int watch)
{
	syscall(SYS_pidfd_send_signal, watch, SIGKILL, NULL, 0);
}
