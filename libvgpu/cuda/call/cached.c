// SPDX-License-Identifier: MIT
/* Calls whose answers are kept. */
#include "call.h"
#include "cuda/objects/settings.h"

struct settings_stamp {
	uint64_t hash;
	uint64_t version;
};

/* Of the function that the route's call is about, or zeros. */
static struct settings_stamp settings_stamp(const struct route *route)
{
	struct settings_stamp stamp = {};
	const struct settings *settings;

	pthread_rwlock_rdlock(&signatures_in_use);
	settings = route->function ? settings_find(route->function, route_device_of(route)) : NULL;
	if (settings) {
		stamp.version = settings->version;
		stamp.hash = settings->hash;
	}
	pthread_rwlock_unlock(&signatures_in_use);
	return stamp;
}

/* Whether all that the host answered since @stamp was answered under its settings. */
static bool settings_held_since(const struct route *route, struct settings_stamp stamp)
{
	return stamp.version % 2 == 0 && settings_stamp(route).version == stamp.version;
}

CUresult call_cached(const struct route *route, struct call *call)
{
	struct memo *memo = &route->host->memo;
	struct settings_stamp settings = settings_stamp(route);
	uint64_t scope = route_context_handle(route) ^ settings.hash, epoch = memo->epoch;
	CUresult result;

	if (memo_recall(memo, scope, call))
		return CUDA_SUCCESS;
	result = call_wait(route, call);
	if (!result && settings_held_since(route, settings))
		memo_keep(memo, epoch, scope, call);
	return result;
}
