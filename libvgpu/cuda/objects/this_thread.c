// SPDX-License-Identifier: MIT
#include "this_thread.h"

__thread struct this_thread this_thread;
