// SPDX-License-Identifier: MIT
/* The start of sharing: for a host, and for each new allocation. */
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/util/names.h"
#include "share.h"

static void send_frame(struct twins *twins, struct frame frame, const void *payload)
{
	connection_send(&container_of(twins, struct host, shared.twins)->connection, frame,
			payload);
}

void shared_init(struct shared *shared)
{
	twins_init(&shared->twins);
	shared->twins.send = send_frame;
	shared->twins.notice = mentions_notice;
	pthread_mutex_init(&shared->mirror_lock, NULL);
	pthread_cond_init(&shared->mirror_woken, NULL);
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
		result = aliased_begin(allocation);
	}
	for_each_host(host)
		aliased_meet(host, allocation);
	if (allocation->kind == MEMORY_MANAGED)
		return begin_managed(route->host, allocation);
	for_each_host(host) {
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
