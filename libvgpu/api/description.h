/* SPDX-License-Identifier: MIT */
#ifndef VGPU_API_DESCRIPTION_H
#define VGPU_API_DESCRIPTION_H

#include "driver.h"

/* What NVIDIA's cuGetErrorString says. NULL where that is unknown, or only respells the name. */
const char *error_description(CUresult error);

#endif
