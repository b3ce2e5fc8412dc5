/* SPDX-License-Identifier: MIT */
/* A lock that is granted in turn, so that a thread sending a large copy cannot starve a reply. */
#ifndef VGPU_BASE_TURNSTILE_H
#define VGPU_BASE_TURNSTILE_H

#include <pthread.h>

struct turnstile {
	pthread_mutex_t lock;
	pthread_cond_t turned;
	unsigned int next_ticket;
	unsigned int serving;
};

#define TURNSTILE_INITIALIZER                                                                      \
	{                                                                                          \
		.lock = PTHREAD_MUTEX_INITIALIZER, .turned = PTHREAD_COND_INITIALIZER              \
	}

static inline void turnstile_enter(struct turnstile *turnstile)
{
	unsigned int ticket;

	pthread_mutex_lock(&turnstile->lock);
	ticket = turnstile->next_ticket++;
	while (turnstile->serving != ticket)
		pthread_cond_wait(&turnstile->turned, &turnstile->lock);
	pthread_mutex_unlock(&turnstile->lock);
}

static inline void turnstile_leave(struct turnstile *turnstile)
{
	pthread_mutex_lock(&turnstile->lock);
	turnstile->serving++;
	pthread_cond_broadcast(&turnstile->turned);
	pthread_mutex_unlock(&turnstile->lock);
}

#endif
