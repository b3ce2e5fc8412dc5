/* SPDX-License-Identifier: MIT */
/* What a host has already answered or accepted. Any of it may be forgotten at any time. */
#ifndef VGPU_CUDA_OBJECTS_MEMO_H
#define VGPU_CUDA_OBJECTS_MEMO_H

#include "cuda/transport/connection.h"

#define MEMO_ANSWER_SETS 4096
#define MEMO_ANSWER_WAYS 8
#define MEMO_ACCEPTED_SETS 4096
#define MEMO_ACCEPTED_WAYS 4

struct memo {
	_Atomic uint64_t epoch; /* a setter starts the next, which outdates the answers */
	pthread_mutex_t lock;
	struct answer *answers[MEMO_ANSWER_SETS][MEMO_ANSWER_WAYS]; /* the last used first */
	_Atomic uint64_t accepted[MEMO_ACCEPTED_SETS][MEMO_ACCEPTED_WAYS];
};

void memo_init(struct memo *memo);

/* Fills in @call's reply. @scope stands for what else the answer depends on. */
bool memo_recall(struct memo *memo, uint64_t scope, struct call *call);
/* @epoch is the one from before the call. */
void memo_keep(struct memo *memo, uint64_t epoch, uint64_t scope, const struct call *call);

static inline uint64_t memo_mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15 + 1;
	return hash ^ hash >> 29;
}

uint64_t memo_hash(uint64_t hash, const void *bytes, size_t size);

/* Calls that need not wait again. By hash alone: a collision only makes an error come late. */
bool memo_is_accepted(struct memo *memo, uint64_t hash);
void memo_accept(struct memo *memo, uint64_t hash);
void memo_forget_accepted(struct memo *memo, uint64_t hash);

#endif
