// SPDX-License-Identifier: MIT
/* Preloaded, it makes MAP_FIXED_NOREPLACE a mere hint, as on Linux before 4.17 and in gVisor. */
#include <dlfcn.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ARGUMENTS 6
#define FLAGS 3

__attribute__((visibility("default"))) long syscall(long sysno, ...)
{
	static long (*_Atomic next)(long number, ...);
	long a[ARGUMENTS];
	va_list list;

	va_start(list, sysno);
	for (int i = 0; i < ARGUMENTS; i++)
		a[i] = va_arg(list, long);
	va_end(list);
	if (sysno == SYS_mmap)
		a[FLAGS] &= ~MAP_FIXED_NOREPLACE;
	if (!next)
		next = dlsym(RTLD_NEXT, "syscall");
	return next(sysno, a[0], a[1], a[2], a[3], a[4], a[5]);
}
