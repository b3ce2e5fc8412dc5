// SPDX-License-Identifier: MIT
/*
 * seccomp. NVIDIA does not say which calls its driver makes, and they change, so this lists what is
 * refused: ways to reach another process, to start one, and to get around Landlock.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/util.h"
#include "sandbox.h"

#define REFUSE SCMP_ACT_ERRNO(EPERM)

/* clang-format off */
static const int refused[] = {
	/* Other processes */
	SCMP_SYS(ptrace), SCMP_SYS(process_vm_readv), SCMP_SYS(process_vm_writev),
	SCMP_SYS(process_madvise), SCMP_SYS(kcmp), SCMP_SYS(pidfd_getfd),
	SCMP_SYS(pidfd_send_signal), SCMP_SYS(tkill), SCMP_SYS(perf_event_open),
	/* New ones */
	SCMP_SYS(fork), SCMP_SYS(vfork), SCMP_SYS(execve), SCMP_SYS(execveat),
	/* Files, by ways that Landlock does not see in every kernel */
	SCMP_SYS(truncate), SCMP_SYS(open_by_handle_at), SCMP_SYS(io_uring_setup),
	/* Parts of the kernel that no driver needs */
	SCMP_SYS(unshare), SCMP_SYS(setns), SCMP_SYS(bpf), SCMP_SYS(userfaultfd),
	SCMP_SYS(keyctl), SCMP_SYS(add_key), SCMP_SYS(request_key),
};

/* Their first argument is a process, which must be this one. */
static const int only_for_self[] = {
	SCMP_SYS(kill), SCMP_SYS(tgkill), SCMP_SYS(rt_sigqueueinfo), SCMP_SYS(rt_tgsigqueueinfo),
};

/* Commands that aim a file's signals at a process, or type on the daemon's terminal. */
static const struct { int call; unsigned int command; } refused_commands[] = {
	{ SCMP_SYS(fcntl), F_SETOWN }, { SCMP_SYS(fcntl), F_SETOWN_EX },
	{ SCMP_SYS(ioctl), FIOSETOWN }, { SCMP_SYS(ioctl), SIOCSPGRP },
	{ SCMP_SYS(ioctl), TIOCSTI }, { SCMP_SYS(ioctl), TIOCLINUX }, { SCMP_SYS(ioctl), TIOCSPGRP },
};
/* clang-format on */

static int add_rules(scmp_filter_ctx filter)
{
	int failed = 0;

	for (size_t i = 0; i < ARRAY_SIZE(refused); i++)
		failed |= seccomp_rule_add(filter, REFUSE, refused[i], 0);
	for (size_t i = 0; i < ARRAY_SIZE(only_for_self); i++)
		failed |= seccomp_rule_add(filter, REFUSE, only_for_self[i], 1,
					   SCMP_A0(SCMP_CMP_NE, getpid(), 0));
	/* The kernel ignores the upper half of a command. */
	for (size_t i = 0; i < ARRAY_SIZE(refused_commands); i++)
		failed |= seccomp_rule_add(
			filter, REFUSE, refused_commands[i].call, 1,
			SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, refused_commands[i].command));

	/* Lowering another's limit on time would kill it. */
	failed |= seccomp_rule_add(filter, REFUSE, SCMP_SYS(prlimit64), 1,
				   SCMP_A0(SCMP_CMP_NE, 0, 0));
	/* A filter cannot see the flags of clone3, and without that call libc makes threads by
	 * clone. */
	failed |= seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
	failed |= seccomp_rule_add(filter, REFUSE, SCMP_SYS(clone), 1,
				   SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0));
	return failed;
}

int sandbox_limit_calls(void)
{
	scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
	int failed = !filter || add_rules(filter) || seccomp_load(filter);

	seccomp_release(filter);
	return failed ? -1 : 0;
}
