/* SPDX-License-Identifier: MIT */
/* The names of calls and errors. The tables are generated. */
#ifndef VGPU_CUDA_UTIL_NAMES_H
#define VGPU_CUDA_UTIL_NAMES_H

#include "api/driver.h"
#include "base/util.h"

extern const struct error_text {
	CUresult error;
	const char *name;
	const char *meaning;
} error_texts[];
extern const size_t error_text_count;

const char *generated_call_name(unsigned int number);
const char *call_name(unsigned int number);
const char *error_name(CUresult error);

/* Returns CUDA_ERROR_NOT_SUPPORTED, and says what is not the first time. */
#define UNSUPPORTED(what)                                                                          \
	({                                                                                         \
		static _Atomic bool said;                                                          \
		report_unsupported(what, &said);                                                   \
		CUDA_ERROR_NOT_SUPPORTED;                                                          \
	})
void report_unsupported(const char *what, _Atomic bool *said);

#endif
