// SPDX-License-Identifier: MIT
#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sandbox.h"

/* A limit that Linux ignores, and that a process without privilege cannot raise again. */
#define MARK RLIMIT_LOCKS

/* A daemon that may pin memory beyond its limit passes that on, since RDMA needs it. */
static int drop_privileges(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct __user_cap_data_struct kept[_LINUX_CAPABILITY_U32S_3] = { 0 };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || syscall(SYS_capget, &header, held))
		return -1;
	kept[0].permitted = held[0].effective & CAP_TO_MASK(CAP_IPC_LOCK);
	kept[0].effective = kept[0].permitted;
	return (int)syscall(SYS_capset, &header, kept);
}

bool sandbox_may_hold(pid_t pid)
{
	struct rlimit limit;

	if (!pid)
		return false;
	return prlimit(pid, MARK, NULL, &limit) ? errno == ESRCH : !limit.rlim_max;
}

unsigned int sandbox_enter(unsigned int layers, const char *driver)
{
	/* Loaded now, it may be anywhere. If that fails, whoever needs it will say so. */
	void *library = layers && driver ? dlopen(driver, RTLD_NOW | RTLD_LOCAL) : NULL;
	char folder[PATH_MAX] = "";

	if (library)
		dlinfo(library, RTLD_DI_ORIGIN, folder);
	if (layers & SANDBOX_PRIVILEGES &&
	    (setrlimit(MARK, &(struct rlimit){ 0 }) || drop_privileges()))
		layers &= ~SANDBOX_PRIVILEGES;
	if (layers & SANDBOX_FILES && sandbox_limit_files(folder))
		layers &= ~SANDBOX_FILES;
	if (layers & SANDBOX_CALLS && sandbox_limit_calls())
		layers &= ~SANDBOX_CALLS;
	return layers;
}
