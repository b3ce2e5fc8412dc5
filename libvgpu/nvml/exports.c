// SPDX-License-Identifier: MIT
/* Every entry point of nvml.h exists, so that any program loads. */
#include "session.h"

EXPORTED const char MONITOR_LIBRARY_MARK[] = VGPU_VERSION;

nvmlReturn_t unsupported(void)
{
	return session_check() ?: NVML_ERROR_NOT_SUPPORTED;
}

/* The linker prefers a definition in any other file. */
#define ENTRY(name)                                                                                \
	EXPORTED __attribute__((weak, alias("unsupported")))                                       \
	nvmlReturn_t default_##name(void) __asm__(#name);
#include "nvml/entries.h"
