// SPDX-License-Identifier: MIT
/* Programs make and end events at a high rate, so nodes and small records are used again. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "host.h"
#include "registry.h"

#define FIRST_BUCKETS 256
#define SMALL_REQUEST 32

LIST_HEAD(node_chain, node);

struct node {
	struct registry_entry entry;
	int64_t references;
	struct node_chain owned;
	LIST_ENTRY(node) siblings, in_bucket;
	TAILQ_ENTRY(node) others; /* in nodes or spare_nodes, or ending */
};

TAILQ_HEAD(node_list, node);

static const struct {
	const char *name;
	bool counted; /* it is ended as often as it was given */
} kinds[ENTRY_KINDS] = {
	[HANDLE_CONTEXT] = { "context", false },
	[HANDLE_STREAM] = { "stream", false },
	[HANDLE_EVENT] = { "event", false },
	[HANDLE_MODULE] = { "module", false },
	[HANDLE_FUNCTION] = { "function", false },
	[HANDLE_LIBRARY] = { "library", false },
	[HANDLE_KERNEL] = { "kernel", false },
	[HANDLE_GRAPH] = { "graph", false },
	[HANDLE_NODE] = { "node", false },
	[HANDLE_EXECUTABLE] = { "executable", false },
	[HANDLE_USER_OBJECT] = { "user-object", true },
	[HANDLE_POOL] = { "pool", false },
	[HANDLE_PHYSICAL] = { "physical", true },
	[HANDLE_ARRAY] = { "array", false },
	[HANDLE_MIPMAP] = { "mipmap", false },
	[HANDLE_TEXTURE_REFERENCE] = { "texture-reference", false },
	[HANDLE_SURFACE_REFERENCE] = { "surface-reference", false },
	[HANDLE_LINK] = { "link", false },
	[HANDLE_GREEN_CONTEXT] = { "green-context", false },
	[HANDLE_RESOURCES] = { "resources", false },
	[ENTRY_MEMORY] = { "memory", false },
	/* A host may give these ids to one thread before another has ended their last entry. */
	[ENTRY_MAPPING] = { "mapping", true },
	[ENTRY_IMPORT] = { "import", true },
	[ENTRY_TEXTURE] = { "texture", true },
	[ENTRY_SURFACE] = { "surface", true },
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct node_list nodes = TAILQ_HEAD_INITIALIZER(nodes); /* oldest first */
static struct node_list spare_nodes = TAILQ_HEAD_INITIALIZER(spare_nodes);
static SLIST_HEAD(, record) spare_records;
static struct node_chain *buckets;
static size_t bucket_count, node_count;

struct record *record_create(uint16_t call, size_t size)
{
	struct record *record;

	pthread_mutex_lock(&lock);
	record = size <= SMALL_REQUEST ? SLIST_FIRST(&spare_records) : NULL;
	if (record)
		SLIST_REMOVE_HEAD(&spare_records, spares);
	pthread_mutex_unlock(&lock);

	record = record ?: malloc(sizeof(*record) + MAX(size, SMALL_REQUEST));
	if (record) {
		*record = (struct record){ .call = call, .size = size };
		memset(record->request, 0, size);
	}
	return record;
}

bool record_add_dependency(struct record *record, uint64_t handle)
{
	uint64_t *all =
		reallocarray(record->dependencies, record->dependency_count + 1UL, sizeof(*all));

	if (all) {
		all[record->dependency_count++] = handle;
		record->dependencies = all;
	}
	return all;
}

void record_free(struct record *record)
{
	if (!record)
		return;
	free(record->dependencies);
	if (record->size > SMALL_REQUEST) {
		free(record);
		return;
	}
	pthread_mutex_lock(&lock);
	SLIST_INSERT_HEAD(&spare_records, record, spares);
	pthread_mutex_unlock(&lock);
}

static struct node_chain *bucket_of(uint64_t id)
{
	return &buckets[id * 0x9e3779b97f4a7c15 >> (64 - __builtin_ctzl(bucket_count))];
}

static struct node *find(struct entry_key key)
{
	struct node *node;

	if (!buckets)
		return NULL;
	LIST_FOREACH(node, bucket_of(key.id), in_bucket)
		if (node->entry.key.id == key.id && node->entry.key.kind == key.kind &&
		    (key.kind < ENTRY_TEXTURE || node->entry.key.host == key.host))
			break;
	return node;
}

static bool add_buckets(void)
{
	size_t count = 2 * bucket_count ?: FIRST_BUCKETS;
	struct node_chain *more = calloc(count, sizeof(*more));
	struct node *node;

	if (!more)
		return false;
	free(buckets);
	buckets = more;
	bucket_count = count;
	TAILQ_FOREACH(node, &nodes, others)
		LIST_INSERT_HEAD(bucket_of(node->entry.key.id), node, in_bucket);
	return true;
}

static struct node *find_or_insert(struct entry_key key)
{
	struct node *node = find(key);

	if (node || (node_count == bucket_count && !add_buckets()))
		return node;
	node = TAILQ_FIRST(&spare_nodes);
	if (node)
		TAILQ_REMOVE(&spare_nodes, node, others);
	node = node ?: malloc(sizeof(*node));
	if (!node)
		return NULL;

	*node = (struct node){ .entry.key = key };
	LIST_INSERT_HEAD(bucket_of(key.id), node, in_bucket);
	TAILQ_INSERT_TAIL(&nodes, node, others);
	node_count++;
	return node;
}

/* An owner may come after what it owns, as a graph does that is still being captured. */
static bool set_owner(struct node *node, uint64_t handle)
{
	struct node *owner = handle ? find_or_insert(handle_key(handle)) : NULL;

	if (handle && !owner)
		return false;
	if (node->entry.owner)
		LIST_REMOVE(node, siblings);
	if (owner)
		LIST_INSERT_HEAD(&owner->owned, node, siblings);
	node->entry.owner = handle;
	return true;
}

/* Returns the record that is left over. */
static struct record *set_record(struct node *node, struct record *record, bool replaces)
{
	struct record *old = node->entry.record;

	if (old && !replaces)
		return record;
	node->entry.record = record;
	return old;
}

CUresult registry_add(struct registry_entry entry, bool is_new)
{
	struct node *node;
	bool added;

	pthread_mutex_lock(&lock);
	node = find_or_insert(entry.key);
	added = node && ((node->entry.owner && !is_new) || set_owner(node, entry.owner));
	if (added) {
		node->references = kinds[entry.key.kind].counted ? node->references + 1 : 1;
		node->entry.key.host = node->entry.key.host ?: entry.key.host;
		entry.record = set_record(node, entry.record, is_new);
	}
	if (added && entry.data) {
		node->entry.data = entry.data;
		node->entry.release = entry.release;
	}
	pthread_mutex_unlock(&lock);
	record_free(entry.record);
	return added ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void registry_record(struct entry_key key, struct record *record)
{
	struct node *node;

	pthread_mutex_lock(&lock);
	node = find(key);
	if (node) {
		node->entry.key.host = node->entry.key.host ?: key.host;
		record = set_record(node, record, false);
	}
	pthread_mutex_unlock(&lock);
	record_free(record);
}

void registry_set_owner(uint64_t handle, uint64_t owner)
{
	struct node *node;

	pthread_mutex_lock(&lock);
	node = find(handle_key(handle));
	if (node)
		set_owner(node, owner);
	pthread_mutex_unlock(&lock);
}

static void take(struct node *node, struct node_list *ending)
{
	set_owner(node, 0);
	LIST_REMOVE(node, in_bucket);
	TAILQ_REMOVE(&nodes, node, others);
	TAILQ_INSERT_TAIL(ending, node, others);
	node_count--;
}

/* Drops the lock for a while. What a host names can nest to any depth, so this does not recurse. */
static void end(struct node *node)
{
	struct node_list ending = TAILQ_HEAD_INITIALIZER(ending);

	take(node, &ending);
	TAILQ_FOREACH(node, &ending, others)
		while (!LIST_EMPTY(&node->owned))
			take(LIST_FIRST(&node->owned), &ending);

	pthread_mutex_unlock(&lock);
	TAILQ_FOREACH(node, &ending, others) {
		if (node->entry.release)
			node->entry.release(&node->entry);
		record_free(node->entry.record);
	}
	pthread_mutex_lock(&lock);
	TAILQ_CONCAT(&spare_nodes, &ending, others);
}

void registry_end(struct entry_key key)
{
	struct node *node;

	pthread_mutex_lock(&lock);
	node = find(key);
	if (node)
		end(node);
	pthread_mutex_unlock(&lock);
}

void registry_count(struct entry_key key, int64_t change)
{
	struct node *node;

	pthread_mutex_lock(&lock);
	node = find(key);
	if (node)
		node->references += change;
	if (node && node->references <= 0)
		end(node);
	pthread_mutex_unlock(&lock);
}

struct registry_entry registry_find(struct entry_key key)
{
	const struct node *node;
	struct registry_entry entry;

	pthread_mutex_lock(&lock);
	node = find(key);
	entry = node ? node->entry : (struct registry_entry){};
	pthread_mutex_unlock(&lock);
	entry.record = NULL;
	return entry;
}

bool registry_read(struct entry_key key, uint16_t call, void *request, size_t size)
{
	const struct record *record;
	const struct node *node;
	bool matches;

	pthread_mutex_lock(&lock);
	node = find(key);
	record = node ? node->entry.record : NULL;
	matches = record && record->call == call && record->size >= size;
	if (matches)
		memcpy(request, record->request, size);
	pthread_mutex_unlock(&lock);
	return matches;
}

static void print(FILE *file, const struct registry_entry *entry)
{
	const struct record *record = entry->record;

	fprintf(file, "%s %#" PRIx64 " %d %#" PRIx64 " %d", kinds[entry->key.kind].name,
		entry->key.id, entry->key.host ? (int)entry->key.host->index : -1, entry->owner,
		record ? record->call : 0);
	for (uint32_t i = 0; record && i < record->dependency_count; i++)
		fprintf(file, " %#" PRIx64, record->dependencies[i]);
	fputc('\n', file);
}

char *registry_list(void)
{
	const struct node *node;
	char *text = NULL;
	size_t size;
	FILE *file = open_memstream(&text, &size);

	if (!file)
		return NULL;
	pthread_mutex_lock(&lock);
	TAILQ_FOREACH(node, &nodes, others)
		print(file, &node->entry);
	pthread_mutex_unlock(&lock);
	fclose(file);
	return text;
}
