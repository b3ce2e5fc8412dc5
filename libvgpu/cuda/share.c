// SPDX-License-Identifier: MIT
#include <sys/mman.h>
#include <unistd.h>

#include "address.h"
#include "allocation.h"
#include "call.h"
#include "names.h"

struct share {
	struct twin twin;
	uint64_t remote; /* the twin's address */
	enum share_kind kind;
	struct context *context;
	uint64_t owner; /* of a variable: its module or library. Of borrowed memory: the last graph.
			 */
	bool written;	/* by that graph */
	bool ending;
};

#define for_each_share(share, host)                                                                \
	for (struct share *share = (void *)LIST_FIRST(&(host)->shares.twins.list); share;          \
	     (share) = (void *)LIST_NEXT(&(share)->twin, others))

static void send_frame(struct twins *twins, struct frame frame, const void *payload)
{
	connection_send(&container_of(twins, struct host, shares.twins)->connection, frame,
			payload);
}

void shares_init(struct shares *shares)
{
	pthread_mutex_init(&shares->twins.sending, NULL);
	pthread_mutex_init(&shares->twins.lock, NULL);
	pthread_mutex_init(&shares->creating, NULL);
	shares->twins.send = send_frame;
}

static uint64_t start_of(const struct share *share)
{
	return (uintptr_t)share->twin.memory;
}

static bool holds(const struct share *share, uint64_t address)
{
	return address - start_of(share) < share->twin.size;
}

void shares_send(struct host *host, enum share_kind kinds)
{
	struct twins *twins = &host->shares.twins;

	if (likely(!twins->count))
		return;
	pthread_mutex_lock(&twins->sending);
	for_each_share(share, host) if (share->kind & kinds && share->remote)
		twins_send_changes(twins, &share->twin);
	pthread_mutex_unlock(&twins->sending);
}

/* Mapped memory is left to the call itself, as for any work. */
void shares_send_for_launch(struct host *host, bool of_graph)
{
	struct twins *twins = &host->shares.twins;
	unsigned int kinds = SHARE_ATTACHED | (of_graph ? SHARE_BORROWED : 0);

	if (likely(!twins->count))
		return;
	pthread_mutex_lock(&twins->sending);
	if (host->shares.synchronised)
		kinds |= SHARE_MANAGED;
	host->shares.synchronised = false;
	for_each_share(share, host) if (share->kind & kinds && share->remote)
		twins_send_changes(twins, &share->twin);
	pthread_mutex_unlock(&twins->sending);
}

void share_send_at(struct host *host, uint64_t address)
{
	pthread_mutex_lock(&host->shares.twins.sending);
	for_each_share(share, host) if (share->kind != SHARE_BORROWED && holds(share, address))
		twins_send_changes(&host->shares.twins, &share->twin);
	pthread_mutex_unlock(&host->shares.twins.sending);
}

uint64_t share_twin_of(struct host *host, uint64_t address)
{
	uint64_t twin = 0;

	if (likely(!host->shares.twins.count))
		return 0;
	pthread_mutex_lock(&host->shares.twins.lock);
	for_each_share(share, host) if (share->kind == SHARE_MAPPED && share->remote &&
					holds(share, address)) twin =
		share->remote + (address - start_of(share));
	pthread_mutex_unlock(&host->shares.twins.lock);
	return twin;
}

uint64_t share_original_of(struct host *host, uint64_t twin)
{
	uint64_t original = 0;

	pthread_mutex_lock(&host->shares.twins.lock);
	for_each_share(share, host) if (share->remote && twin - share->remote < share->twin.size)
		original = start_of(share) + (twin - share->remote);
	pthread_mutex_unlock(&host->shares.twins.lock);
	return original;
}

static void erase(struct host *host, struct share *share)
{
	pthread_mutex_lock(&host->shares.twins.sending);
	twins_remove(&host->shares.twins, &share->twin);
	pthread_mutex_unlock(&host->shares.twins.sending);
	free(share);
}

/* The share is listed before the call, since managed memory's first contents precede the reply. */
static CUresult create(struct host *host, const struct share *wanted, enum twin_place place,
		       uint64_t *remote)
{
	struct share_request request = { .id = unique_id(),
					 .address = start_of(wanted),
					 .size = wanted->twin.size,
					 .place = place };
	struct call call = { .number = OP_SHARE,
			     .request = { { &request, sizeof(request) } },
			     .reply = remote,
			     .reply_size = sizeof(*remote) };
	struct share *share = malloc(sizeof(*share));
	CUresult result;
	bool added;

	if (!share)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*share = *wanted;
	share->twin.id = request.id;
	pthread_mutex_lock(&host->shares.twins.sending);
	added = twins_add(&host->shares.twins, &share->twin);
	pthread_mutex_unlock(&host->shares.twins.sending);
	if (!added) {
		free(share);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}

	result = call_wait(&(struct route){ .host = host, .context = share->context }, &call);
	if (!result && place == TWIN_ANYWHERE && !address_claim(host, *remote, request.size))
		result = CUDA_ERROR_OUT_OF_MEMORY;
	if (result)
		erase(host, share);
	else
		share->remote = *remote;
	return result;
}

CUresult share_map(const struct route *route, const struct allocation *in, uint64_t address,
		   uint64_t *twin)
{
	struct share share = { .twin = { .memory = (char *)in->start, .size = in->size },
			       .kind = SHARE_MAPPED,
			       .context = route->context };
	struct host *host = route->host;
	CUresult result;

	*twin = share_twin_of(host, address);
	if (*twin)
		return CUDA_SUCCESS;
	if (!route->context)
		return CUDA_ERROR_INVALID_CONTEXT;

	/* A copy that is still to write the original would not reach the twin in time. */
	result = host_memory_settle(in);
	pthread_mutex_lock(&host->shares.creating);
	if (!result && !share_twin_of(host, address))
		result = create(host, &share,
				in->kind == MEMORY_PINNED ? TWIN_AT_ADDRESS : TWIN_ANYWHERE, twin);
	pthread_mutex_unlock(&host->shares.creating);
	*twin = share_twin_of(host, address);
	return result;
}

CUresult share_mentioned(const struct route *route, const void *bytes, size_t size)
{
	struct slice pinned = address_pinned_slice();
	CUresult result = CUDA_SUCCESS;
	struct allocation in;
	uint64_t word;

	for (size_t at = 0; at + sizeof(word) <= size && !result; at += sizeof(word)) {
		memcpy(&word, (const char *)bytes + at, sizeof(word));
		if (unlikely(word - pinned.start < pinned.size) && allocation_find(word, 1, &in))
			result = share_map(route, &in, word, &word);
	}
	return result;
}

/* The pages are reserved for the host already. Those at the ends may hold other managed memory. */
CUresult share_managed(const struct route *route, const struct allocation *managed, bool attached)
{
	struct share share = { .twin = { .memory = (char *)managed->start, .size = managed->size },
			       .kind = attached ? SHARE_ATTACHED : SHARE_MANAGED,
			       .context = managed->context,
			       .owner = managed->owner };
	uint64_t page = getpagesize(), first = ALIGN_DOWN(managed->start, page), remote;
	uint64_t edge = MIN(managed->size, page);

	if (mprotect((void *)first, managed->start + managed->size - first, PROT_READ | PROT_WRITE))
		return CUDA_ERROR_OUT_OF_MEMORY;
	memset(share.twin.memory, 0, edge);
	memset(share.twin.memory + managed->size - edge, 0, edge);
	route->host->shares.synchronised = true;
	return create(route->host, &share, TWIN_EXISTING, &remote);
}

void share_attach(struct host *host, uint64_t address, bool attached)
{
	pthread_mutex_lock(&host->shares.twins.sending);
	for_each_share(share, host) if (share->kind & (SHARE_MANAGED | SHARE_ATTACHED) &&
					holds(share, address)) share->kind =
		attached ? SHARE_ATTACHED : SHARE_MANAGED;
	host->shares.synchronised = true;
	pthread_mutex_unlock(&host->shares.twins.sending);
}

/* Returns false if the graph would write bytes that it also has in another twin. */
static bool find_borrowed(struct host *host, const struct share *wanted, uint64_t *twin)
{
	uint64_t start = start_of(wanted), last = start + wanted->twin.size - 1;
	struct share *found = NULL;
	bool sound = true;

	pthread_mutex_lock(&host->shares.twins.lock);
	for_each_share(share, host)
	{
		bool ours = share->owner == wanted->owner;

		if (share->kind != SHARE_BORROWED ||
		    !(holds(share, start) || holds(wanted, start_of(share))))
			continue;
		if (holds(share, start) && holds(share, last) && (ours || !found))
			found = share;
		else if (ours && (share->written || wanted->written))
			sound = false;
	}
	if (found) {
		found->written =
			wanted->written || (found->written && found->owner == wanted->owner);
		found->owner = wanted->owner;
		*twin = found->remote + (start - start_of(found));
	}
	pthread_mutex_unlock(&host->shares.twins.lock);
	return sound;
}

CUresult share_borrow(const struct route *route, uint64_t address, uint64_t size, bool written,
		      uint64_t graph, uint64_t *twin)
{
	struct share share = {
		.twin = { .memory = (char *)address, .size = size, .may_be_unmapped = true },
		.kind = SHARE_BORROWED,
		.context = route->context,
		.owner = graph,
		.written = written,
	};
	CUresult result = CUDA_SUCCESS;

	if (!route->context)
		return CUDA_ERROR_INVALID_CONTEXT;

	*twin = 0;
	pthread_mutex_lock(&route->host->shares.creating);
	if (!find_borrowed(route->host, &share, twin))
		result = UNSUPPORTED(
			"a graph whose copies overlap in part in memory that is not pinned");
	else if (!*twin)
		result = create(route->host, &share, TWIN_ANYWHERE, twin);
	pthread_mutex_unlock(&route->host->shares.creating);
	return result;
}

static struct share *claim_for_ending(struct host *host, const struct share_filter *filter)
{
	struct share *found = NULL;

	pthread_mutex_lock(&host->shares.twins.lock);
	for_each_share(share, host)
	{
		if (share->remote && !share->ending && share->kind & filter->kinds &&
		    (!filter->start || filter->start == start_of(share)) &&
		    (!filter->context || filter->context == share->context) &&
		    (!filter->owner || filter->owner == share->owner)) {
			share->ending = true;
			found = share;
			break;
		}
	}
	pthread_mutex_unlock(&host->shares.twins.lock);
	return found;
}

/* Returns whole pages to the reservation. A variable stays, for destructors that run after main. */
static void unmap_managed(const struct share *share)
{
	uint64_t page = getpagesize(), first = ALIGN_UP(start_of(share), page);
	uint64_t end = ALIGN_DOWN(start_of(share) + share->twin.size, page);

	if (first >= end)
		return;
	if (share->owner)
		madvise((void *)first, end - first, MADV_DONTNEED);
	else
		(void)!mmap((void *)first, end - first, PROT_NONE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0);
}

static void end(struct host *host, struct share *share, enum share_ending ending)
{
	struct share ended = *share;
	struct route route = { .host = host, .context = share->context };
	struct call call = { .number = OP_UNSHARE,
			     .request = { { &ended.twin.id, sizeof(ended.twin.id) } } };

	if (ending == SHARE_SETTLE)
		call_wait(&route, &call);
	erase(host, share);
	if (ending == SHARE_ABANDON)
		call_queue(&route, &call);
	if (ended.kind & (SHARE_MANAGED | SHARE_ATTACHED))
		unmap_managed(&ended);
}

void shares_end(struct share_filter filter, enum share_ending ending)
{
	struct share *share;

	for (struct host *host = machine.hosts; host < machine.hosts + machine.host_count; host++)
		while (host->shares.twins.count && (share = claim_for_ending(host, &filter)))
			end(host, share, ending);
}
