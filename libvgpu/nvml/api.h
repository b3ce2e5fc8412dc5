/* SPDX-License-Identifier: MIT */
/* NVML with each entry point under its own ABI name. Include this, not <nvml.h>. */
#ifndef VGPU_NVML_API_H
#define VGPU_NVML_API_H

#define NVML_NO_UNVERSIONED_FUNC_DEFS

#pragma GCC visibility push(default)
#include <nvml.h>
#pragma GCC visibility pop

#define EXPORTED __attribute__((visibility("default")))

#endif
