// SPDX-License-Identifier: MIT
/*
 * Functions that a host may start at any time, and often: host nodes, and the destructors of user
 * objects. It knows each by a number, so it can start nothing else. Numbers last, since graphs
 * pass their nodes on to clones and executables unseen.
 */
#include <search.h>

#include "base/order.h"
#include "callback.h"
#include "cuda/call/call.h"

struct numbered {
	struct callback callback;
	uint64_t number;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *by_function, *by_number;
static uint64_t last_number;

static int compare_functions(const void *left, const void *right)
{
	const struct callback *a = left, *b = right;

	return order((uintptr_t)a->function, (uintptr_t)b->function)
		       ?: order((uintptr_t)a->data, (uintptr_t)b->data);
}

static int compare_numbers(const void *left, const void *right)
{
	return order(((const struct numbered *)left)->number,
		     ((const struct numbered *)right)->number);
}

static struct numbered *add(const struct callback *callback)
{
	struct numbered *numbered = malloc(sizeof(*numbered));

	if (!numbered)
		return NULL;
	*numbered = (struct numbered){ *callback, ++last_number };
	if (!tsearch(numbered, &by_number, compare_numbers)) {
		free(numbered);
		return NULL;
	}
	tsearch(numbered, &by_function, compare_functions);
	return numbered;
}

CUresult host_function_number(struct host *host, CUhostFn function, void *data, uint64_t *number)
{
	struct callback callback = { .function = function, .data = data };
	struct numbered **known, *numbered;

	if (!function)
		return CUDA_ERROR_INVALID_VALUE;
	receive_always_listen(&host->connection);

	pthread_mutex_lock(&lock);
	known = tfind(&callback, &by_function, compare_functions);
	numbered = known ? *known : add(&callback);
	pthread_mutex_unlock(&lock);
	return numbered ? give(number, numbered->number) : CUDA_ERROR_OUT_OF_MEMORY;
}

struct callback host_function_find(uint64_t number)
{
	struct numbered **known;
	struct callback callback;

	if (!number)
		return (struct callback){ .function = host_function_none };
	pthread_mutex_lock(&lock);
	known = tfind(&(struct numbered){ .number = number }, &by_number, compare_numbers);
	callback = known ? (*known)->callback : (struct callback){};
	pthread_mutex_unlock(&lock);
	return callback;
}

CUresult host_function_capture(const struct route *route, CUhostFn function, void *data)
{
	struct host_function_request request = { .stream = stream_remote(route->stream) };

	return host_function_number(route->host, function, data, &request.function)
		       ?: call_wait(route,
				    &(struct call){ .number = OP_HOST_FUNCTION,
						    .request = { { &request, sizeof(request) } } });
}
