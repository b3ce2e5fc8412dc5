// SPDX-License-Identifier: MIT
/* Shows a target's hidden functions to the program that loads it. */
#include "in_process.h"

const struct subject subject = { LLVMFuzzerInitialize, LLVMFuzzerTestOneInput,
				 LLVMFuzzerCustomMutator };
