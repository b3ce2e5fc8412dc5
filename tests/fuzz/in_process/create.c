// SPDX-License-Identifier: MIT
/* This one is linked into each subject, which would otherwise get libgcc's of the same name. */
#include <pthread.h>

#include "in_process.h"

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
WRAP(int, pthread_create, pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *),
     void *argument)
{
	*id = 0;
	return threads_create(run, argument);
}
