// SPDX-License-Identifier: MIT
/* Makes, finds and ends shares. */
#include <search.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/order.h"
#include "cuda/address.h"
#include "cuda/call.h"
#include "cuda/names.h"
#include "share.h"

static _Atomic bool spans_hosts;

bool shared_spans_hosts(void)
{
	return spans_hosts;
}

bool shared_has_twins(const struct host *host)
{
	return host->shared.share_count + host->shared.borrowed_count > host->shared.joint_count;
}

static int compare(const void *left, const void *right)
{
	const struct share *a = left, *b = right;

	return order_ranges(share_start(a), a->twin.size, share_start(b), b->twin.size);
}

struct share *share_find(void **tree, uint64_t start, uint64_t size)
{
	struct share key = { .twin = { .memory = (char *)start, .size = size } };
	struct share **found = tfind(&key, tree, compare);

	return found ? *found : NULL;
}

bool share_look_up(struct host *host, uint64_t address, struct share *found)
{
	struct shared *shared = &host->shared;
	const struct share *share;

	if (likely(!shared->share_count))
		return false;
	pthread_mutex_lock(&shared->twins.lock);
	share = share_find(&shared->by_address, address, 1);
	if (share)
		*found = (struct share){ .twin = { .id = share->twin.id,
						   .memory = share->twin.memory },
					 .host = host,
					 .place = share->place,
					 .remote = share->remote,
					 .mentioned = share->mentioned };
	pthread_mutex_unlock(&shared->twins.lock);
	return share;
}

uint64_t shared_place_of(struct host *host, uint64_t address)
{
	struct share share;

	return share_look_up(host, address, &share)
		       ? share.remote.on_device + (address - share_start(&share))
		       : 0;
}

uint64_t shared_original_of(struct host *host, uint64_t on_device)
{
	struct shared *shared = &host->shared;
	const struct share *share;

	if (likely(!shared->displaced_count))
		return on_device;
	pthread_mutex_lock(&shared->twins.lock);
	LIST_FOREACH(share, &shared->displaced, siblings)
		if (on_device - share->remote.on_device < share->twin.size)
			break;
	if (share)
		on_device += share_start(share) - share->remote.on_device;
	pthread_mutex_unlock(&shared->twins.lock);
	return on_device;
}

static bool is_displaced(const struct share *share)
{
	return share->place == TWIN_ANYWHERE || share->place == TWIN_VARIABLE;
}

static void **tree_of(const struct share *share)
{
	struct shared *shared = &share->host->shared;

	return share->place == TWIN_PAGEABLE ? &shared->borrowed : &shared->by_address;
}

static void count(const struct share *share, int change)
{
	struct shared *shared = &share->host->shared;

	*(share->place == TWIN_PAGEABLE ? &shared->borrowed_count : &shared->share_count) += change;
	shared->displaced_count += is_displaced(share) * change;
	shared->joint_count += (share->place == TWIN_JOINT) * change;
}

static bool enlist(struct share *share)
{
	struct shared *shared = &share->host->shared;
	struct share **place;

	pthread_mutex_lock(&shared->twins.lock);
	place = tsearch(share, tree_of(share), compare);
	if (place && *place == share) {
		count(share, 1);
		if (share->place == TWIN_JOINT)
			LIST_INSERT_HEAD(&shared->joints, share, siblings);
		else if (is_displaced(share))
			LIST_INSERT_HEAD(&shared->displaced, share, siblings);
	} else {
		place = NULL;
	}
	pthread_mutex_unlock(&shared->twins.lock);
	return place;
}

void share_erase(struct share *share)
{
	struct shared *shared = &share->host->shared;

	pthread_mutex_lock(&shared->twins.lock);
	tdelete(share, tree_of(share), compare);
	count(share, -1);
	if (share->place == TWIN_JOINT || is_displaced(share))
		LIST_REMOVE(share, siblings);
	pthread_mutex_unlock(&shared->twins.lock);
	if (share->place != TWIN_JOINT)
		twins_remove(&shared->twins, &share->twin);
	writes_unwatch(share);
}

/* It overtakes the calls that are queued, since they may be the ones that need it. */
static CUresult ask_for_twin(struct share *share, uint64_t address_there)
{
	const struct context *context = share->context;
	bool is_there = context && context->open && context->device->host == share->host;
	struct share_request request = { .id = share->twin.id,
					 .place = share->place,
					 .skew = share->twin.skew,
					 .address = address_there,
					 .size = share->twin.size,
					 .last_download =
						 share_awaits_download(share)
							 ? share->host->connection.last_transfer
							 : 0 };
	CUresult result = connection_call_ahead(
		&share->host->connection, is_there ? context->object.handle : 0,
		&(struct call){ .number = OP_SHARE,
				.request = { { &request, sizeof(request) } },
				.reply = &share->remote,
				.reply_size = sizeof(share->remote) });

	if (!result && is_displaced(share) &&
	    !address_claim(share->host, share->remote.on_device, share->twin.size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	return result;
}

/* The twin is added before the call, since managed memory's first contents precede the reply. */
CUresult share_create(const struct share *wanted, uint64_t address_there, struct share **created)
{
	struct shared *shared = &wanted->host->shared;
	struct share *share = malloc(sizeof(*share));
	bool has_twin = wanted->place != TWIN_JOINT;
	CUresult result;

	if (!share)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*share = *wanted;
	share->twin.id = unique_id();
	share->twin.skew = share_start(share) % LINE_SIZE;
	if (has_twin && !twins_add(&shared->twins, &share->twin)) {
		share_free(share);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}

	shared->is_making_a_twin = true;
	result = ask_for_twin(share, address_there)
			 ?: (enlist(share) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY);
	shared->is_making_a_twin = false;
	if (result) {
		if (has_twin)
			twins_remove(&shared->twins, &share->twin);
		share_free(share);
		return result;
	}
	if (has_twin && share->place != TWIN_PAGEABLE)
		writes_watch(share);
	*created = share;
	return CUDA_SUCCESS;
}

struct share share_describe(struct host *host, const struct allocation *in, enum twin_place place)
{
	if (in->device->host != host)
		spans_hosts = true;
	return (struct share){ .twin = { .memory = (char *)in->start,
					 .size = in->size,
					 .may_be_unmapped = in->kind == MEMORY_REGISTERED },
			       .host = host,
			       .place = place,
			       .kind = in->kind,
			       .context = in->context,
			       .owner = in->owner };
}

/* The allocation is looked up under the lock, so that it cannot be shared as it ends. */
CUresult share_allocation(struct host *host, uint64_t address, struct share **share)
{
	struct allocation in;
	struct share wanted;
	CUresult result;

	*share = share_find(&host->shared.by_address, address, 1);
	if (*share && (*share)->place == TWIN_JOINT && !(*share)->mentioned) {
		pthread_mutex_lock(&host->shared.twins.lock);
		(*share)->mentioned = true;
		pthread_mutex_unlock(&host->shared.twins.lock);
		host->shared.has_joints_to_part = true;
	}
	if (*share || !allocation_find(address, 1, &in) || !may_be_shared(&in, host))
		return CUDA_SUCCESS;

	wanted = share_describe(host, &in,
				movable_begin(&in, host) ? TWIN_MOVABLE : TWIN_AT_ADDRESS);
	result = share_create(&wanted, in.start, share);
	if (!result || in.kind != MEMORY_REGISTERED)
		return result;
	/* The worker uses that address itself. The device pointer can be another. */
	wanted.place = TWIN_ANYWHERE;
	return share_create(&wanted, in.start, share);
}

CUresult share_use(struct host *host, uint64_t address)
{
	struct twins *twins = &host->shared.twins;
	struct share *share, known;
	CUresult result;

	if (share_look_up(host, address, &known) && (known.place != TWIN_JOINT || known.mentioned))
		return CUDA_SUCCESS;

	pthread_mutex_lock(&twins->sending);
	result = share_allocation(host, address, &share);
	pthread_mutex_unlock(&twins->sending);
	joints_part(host);
	return result;
}

CUresult shared_map(const struct route *route, const struct allocation *in, uint64_t address,
		    uint64_t *on_device)
{
	CUresult result = share_use(route->host, in->start);

	*on_device = shared_place_of(route->host, address);
	return result ?: require(*on_device);
}

static CUresult share_now(struct share wanted, uint64_t address_there)
{
	struct twins *twins = &wanted.host->shared.twins;
	CUresult result;

	pthread_mutex_lock(&twins->sending);
	result = share_create(&wanted, address_there, &(struct share *){ NULL });
	pthread_mutex_unlock(&twins->sending);
	return result;
}

/* The pages are reserved for the host already. Those at the ends may hold other managed memory. */
static CUresult begin_managed(struct host *host, const struct allocation *managed)
{
	uint64_t first = ALIGN_DOWN(managed->start, getpagesize());

	/* The worker would fault, as it touches that memory while kernels run. */
	if (!managed->device->facts.attributes[CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS])
		return UNSUPPORTED("managed memory on a GPU without concurrent managed access");
	if (mprotect((void *)first, managed->start + managed->size - first, PROT_READ | PROT_WRITE))
		return CUDA_ERROR_OUT_OF_MEMORY;
	twin_clear((char *)managed->start, managed->size);
	writes_prepare(managed);
	return share_now(share_describe(host, managed, TWIN_MANAGED), managed->start);
}

CUresult shared_begin(const struct route *route, const struct allocation *allocation)
{
	CUresult result = CUDA_SUCCESS;

	mentions_expect(allocation);
	if (allocation->kind == MEMORY_PINNED) {
		writes_prepare(allocation);
		result = joint_begin(allocation);
	}
	for_each_host(host) joints_meet(host, allocation);
	if (allocation->kind == MEMORY_MANAGED)
		return begin_managed(route->host, allocation);
	for_each_host(host)
	{
		bool at_once = machine.shares_pinned || (allocation->kind == MEMORY_REGISTERED &&
							 registrations_recall(allocation, host));

		if (!result && at_once && !host->connection.lost)
			result = share_use(host, allocation->start);
	}
	return result;
}

CUresult shared_join_variable(struct host *host, const struct allocation *variable,
			      uint64_t address_there)
{
	return share_now(share_describe(host, variable, TWIN_VARIABLE), address_there);
}
