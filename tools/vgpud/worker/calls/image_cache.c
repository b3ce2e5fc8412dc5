// SPDX-License-Identifier: MIT
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "image_cache.h"

#define ENTRY_COUNT 2048
/* The most that one read or write takes. */
#define LARGEST_IMAGE GIB

/* A ring of images follows it. Positions count bytes ever written. */
struct index {
	_Atomic uint64_t written;
	_Atomic uint64_t added;
	struct entry {
		uint8_t digest[VGPU_DIGEST_SIZE];
		uint64_t position;
	} entries[ENTRY_COUNT];
};

static struct {
	int fd;
	struct index *index;
	uint64_t capacity;
} cache;

void image_cache_open(int fd)
{
	off_t size = lseek(fd, 0, SEEK_END);
	void *index;

	if (size <= (off_t)sizeof(struct index) || fcntl(fd, F_SETFD, FD_CLOEXEC))
		return;
	index = mmap(NULL, sizeof(struct index), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	cache.fd = fd;
	cache.index = index == MAP_FAILED ? NULL : index;
	cache.capacity = size - sizeof(struct index);
}

bool image_cache_is_open(void)
{
	return cache.index;
}

static bool fits(uint64_t size)
{
	return cache.index && size <= MIN(cache.capacity, LARGEST_IMAGE);
}

static off_t offset_of(uint64_t position)
{
	return (off_t)(sizeof(struct index) + position % cache.capacity);
}

static bool read_intact(const struct entry *entry, const uint8_t *digest, void *image,
			uint64_t size)
{
	uint8_t found[VGPU_DIGEST_SIZE];

	return cache.index->written - entry->position <= cache.capacity &&
	       pread(cache.fd, image, size, offset_of(entry->position)) == (ssize_t)size &&
	       vgpu_digest(image, size, found) && !memcmp(found, digest, sizeof(found));
}

bool image_cache_read(const uint8_t digest[VGPU_DIGEST_SIZE], void *image, uint64_t size)
{
	uint64_t newest = fits(size) ? cache.index->added : 0;

	for (uint64_t age = 1; age <= MIN(newest, ENTRY_COUNT); age++) {
		const struct entry *entry = &cache.index->entries[(newest - age) % ENTRY_COUNT];

		if (!memcmp(entry->digest, digest, VGPU_DIGEST_SIZE))
			return read_intact(entry, digest, image, size);
	}
	return false;
}

/* An image is never split by the end of the ring. */
static uint64_t reserve(uint64_t size)
{
	uint64_t written = cache.index->written, position;

	do {
		position = written % cache.capacity + size <= cache.capacity
				   ? written
				   : ALIGN_UP(written, cache.capacity);
	} while (!atomic_compare_exchange_weak(&cache.index->written, &written, position + size));
	return position;
}

void image_cache_write(const uint8_t digest[VGPU_DIGEST_SIZE], const void *image, uint64_t size)
{
	struct entry entry;

	if (!fits(size))
		return;
	entry.position = reserve(size);
	memcpy(entry.digest, digest, sizeof(entry.digest));
	if (pwrite(cache.fd, image, size, offset_of(entry.position)) == (ssize_t)size)
		cache.index->entries[cache.index->added++ % ENTRY_COUNT] = entry;
}
