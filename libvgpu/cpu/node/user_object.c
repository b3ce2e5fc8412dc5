// SPDX-License-Identifier: MIT
/* The application's own objects, whose lives it ties to graphs. */
#include <limits.h>

#include "cpu/graph/graph.h"

struct user_object {
	struct cpu_object object;
	CUhostFn destroy;
	void *data;
	uint64_t owned;	  /* by the application */
	uint64_t granted; /* to graphs */
};

/* Some references, shared by a graph, its clones and their launches. */
struct grant {
	struct cpu_object object;
	struct user_object *user;
	uint64_t count;
};

static const struct cpu_class user_class;

static void destroy_if_unused(struct user_object *user)
{
	if (user->owned || user->granted)
		return;
	cpu_callback_post(user->destroy, user->data, false);
	cpu_close(user);
}

static void free_grant(void *object)
{
	struct grant *grant = object;

	grant->user->granted -= grant->count;
	destroy_if_unused(grant->user);
}

static const struct cpu_class grant_class = { .free = free_grant };

static void add_grant(struct cpu_graph *graph, struct user_object *user, uint64_t count)
{
	struct grant *grant = cpu_create(&grant_class, sizeof(*grant), NULL);

	grant->user = user;
	cpu_use(grant, user);
	grant->count = count;
	user->granted += count;
	cpu_use(graph, grant);
}

static CUresult get_user(struct user_object **user, CUuserObject handle, unsigned int count)
{
	*user = cpu_lookup(&user_class, handle);
	return *user && count && count <= INT_MAX ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuUserObjectCreate, NEEDS_INIT, CUuserObject *handle, void *data, CUhostFn destroy,
     unsigned int count, unsigned int flags)
{
	struct user_object *user = cpu_create(&user_class, sizeof(*user), NULL);

	if (!destroy || !count || count > INT_MAX || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
		return CUDA_ERROR_INVALID_VALUE;
	user->destroy = destroy;
	user->data = data;
	user->owned = count;
	return ANSWER(handle, cpu_publish(user));
}

CALL(cuUserObjectRetain, NEEDS_INIT, CUuserObject handle, unsigned int count)
{
	struct user_object *user;

	TRY(get_user(&user, handle, count));
	user->owned += count;
	return CUDA_SUCCESS;
}

CALL(cuUserObjectRelease, NEEDS_INIT, CUuserObject handle, unsigned int count)
{
	struct user_object *user;

	TRY(get_user(&user, handle, count));
	if (count > user->owned)
		return CUDA_ERROR_INVALID_VALUE;
	user->owned -= count;
	destroy_if_unused(user);
	return CUDA_SUCCESS;
}

CALL(cuGraphRetainUserObject, NEEDS_INIT, CUgraph graph_handle, CUuserObject handle,
     unsigned int count, unsigned int flags)
{
	struct user_object *user;
	struct cpu_graph *graph;

	TRY(cpu_graph_get(&graph, graph_handle));
	TRY(get_user(&user, handle, count));
	if ((flags & ~CU_GRAPH_USER_OBJECT_MOVE) || (flags && count > user->owned))
		return CUDA_ERROR_INVALID_VALUE;
	add_grant(graph, user, count);
	if (flags)
		user->owned -= count;
	return CUDA_SUCCESS;
}

CALL(cuGraphReleaseUserObject, NEEDS_INIT, CUgraph graph_handle, CUuserObject handle,
     unsigned int count)
{
	struct user_object *user;
	struct cpu_graph *graph;
	struct cpu_list *grants;
	struct grant *grant;
	uint64_t total = 0;

	TRY(cpu_graph_get(&graph, graph_handle));
	TRY(get_user(&user, handle, count));
	grants = &graph->object.uses;
	for_each_item(grant, grants)
		total += grant->user == user ? grant->count : 0;
	if (count > total)
		return CUDA_ERROR_INVALID_VALUE;
	/* Clones may share the old grants, so one for the remainder replaces them. */
	for (size_t i = grants->count; i--;) {
		grant = grants->items[i];
		if (grant->user == user) {
			cpu_list_remove(grants, grant);
			cpu_put(cpu_hold(grant));
		}
	}
	if (total > count)
		add_grant(graph, user, total - count);
	return CUDA_SUCCESS;
}
