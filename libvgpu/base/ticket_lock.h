/* SPDX-License-Identifier: MIT */
/* A lock that is granted in turn, so that a thread sending a large copy cannot starve a reply. */
#ifndef VGPU_BASE_TICKET_LOCK_H
#define VGPU_BASE_TICKET_LOCK_H

#include <pthread.h>

struct ticket_lock {
	pthread_mutex_t lock;
	pthread_cond_t turned;
	unsigned int next_ticket;
	unsigned int serving;
};

#define TICKET_LOCK_INITIALIZER                                                                    \
	{                                                                                          \
		.lock = PTHREAD_MUTEX_INITIALIZER, .turned = PTHREAD_COND_INITIALIZER              \
	}

static inline void ticket_lock_take(struct ticket_lock *ticket_lock)
{
	unsigned int ticket;

	pthread_mutex_lock(&ticket_lock->lock);
	ticket = ticket_lock->next_ticket++;
	while (ticket_lock->serving != ticket)
		pthread_cond_wait(&ticket_lock->turned, &ticket_lock->lock);
	pthread_mutex_unlock(&ticket_lock->lock);
}

static inline void ticket_lock_release(struct ticket_lock *ticket_lock)
{
	pthread_mutex_lock(&ticket_lock->lock);
	ticket_lock->serving++;
	pthread_cond_broadcast(&ticket_lock->turned);
	pthread_mutex_unlock(&ticket_lock->lock);
}

#endif
