// SPDX-License-Identifier: MIT
/*
 * An engine does one thing at a time. Work books it from when the work became ready in the model,
 * not from when its thread woke, so the host's delays do not add up. The bookings lie in a file
 * that all of a user's processes map, since each client of a GPU has a process of its own.
 */
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cpu/memory/ipc.h"
#include "pace.h"

/* The model, before it is slowed. */
#define BUS_BYTES_PER_NS 25.0
#define LINK_BYTES_PER_NS 1.25
#define MEMORY_BYTES_PER_NS 500.0
#define WARP_INSTRUCTIONS_PER_NS 32.0

#define BOOKINGS 1024
#define LONGEST_SLEEP_NS (100 * NSEC_PER_MSEC)

enum engine {
	ENGINE_KERNELS,
	ENGINE_IN,
	ENGINE_OUT,
};

struct booking {
	uint64_t engine;
	uint64_t until_ns;
};

static struct booking *bookings;
static int bookings_fd;

CUresult cpu_pace_start(void)
{
	const size_t size = BOOKINGS * sizeof(*bookings);
	struct stat status;
	char name[64];

	if (!cpu_settings.pace)
		return CUDA_SUCCESS;
	snprintf(name, sizeof(name), "/vgpu-cpu-pace-1-%u", geteuid());
	bookings = MAP_FAILED;
	bookings_fd = shm_open(name, O_RDWR | O_CREAT, 0600);
	if (bookings_fd >= 0 && !fstat(bookings_fd, &status) && status.st_uid == geteuid() &&
	    !ftruncate(bookings_fd, size))
		bookings = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, bookings_fd, 0);
	if (bookings != MAP_FAILED)
		return CUDA_SUCCESS;
	vgpu_log("VGPU_CPU_PACE needs /dev/shm%s: make that a file of this user's", name);
	return CUDA_ERROR_OPERATING_SYSTEM;
}

/* An engine that has no entry takes over the one that has been idle longest. */
static struct booking *find_booking(uint64_t engine)
{
	struct booking *oldest = bookings;

	for (struct booking *booking = bookings; booking < bookings + BOOKINGS; booking++) {
		if (booking->engine == engine)
			return booking;
		if (booking->until_ns < oldest->until_ns)
			oldest = booking;
	}
	*oldest = (struct booking){ .engine = engine };
	return oldest;
}

/* Returns when the engine of @owner will have done @model_ns of work. */
static uint64_t book(const CUuuid *owner, enum engine engine, double model_ns)
{
	struct booking *booking;
	uint64_t key, until_ns;

	memcpy(&key, owner->bytes, sizeof(key));
	flock(bookings_fd, LOCK_EX);
	booking = find_booking(key + engine);
	until_ns = MAX(booking->until_ns, cpu_thread.model_ns) +
		   (uint64_t)(model_ns * cpu_settings.pace);
	booking->until_ns = until_ns;
	flock(bookings_fd, LOCK_UN);
	return until_ns;
}

static void finish_at(const struct cpu_context *context, uint64_t end_ns)
{
	uint64_t now;

	while ((now = vgpu_now_ns()) < end_ns && !context->error)
		cpu_sleep(MIN(end_ns - now, LONGEST_SLEEP_NS));
	cpu_thread.model_ns = MIN(end_ns, now);
	cpu_thread.modelled = true;
}

void cpu_pace_kernel(struct cpu_context *context, uint64_t instructions)
{
	if (cpu_settings.pace)
		finish_at(context, book(&context->device->uuid, ENGINE_KERNELS,
					instructions / WARP_INSTRUCTIONS_PER_NS));
}

/* The GPU that holds @memory, which need not be one of this process's; or NULL for the host. */
static const CUuuid *holder(const struct cpu_context *context, const struct cpu_memory *memory)
{
	if (!memory || cpu_memory_is_host(memory))
		return NULL;
	if (memory->share)
		return &memory->share->handle.device;
	return &(memory->device ?: context->device)->uuid;
}

static uint64_t book_copy(const CUuuid *from, const CUuuid *to, double bytes)
{
	uint64_t out_ns = 0, in_ns = 0, link_ns = 0;

	if (from && to && !memcmp(from, to, sizeof(*from)))
		return book(from, ENGINE_KERNELS, bytes / MEMORY_BYTES_PER_NS);
	if (from)
		out_ns = book(from, ENGINE_OUT, bytes / BUS_BYTES_PER_NS);
	if (to)
		in_ns = book(to, ENGINE_IN, bytes / BUS_BYTES_PER_NS);
	if (cpu_settings.pace_remote && !(from && to))
		link_ns = book(&cpu_settings.host_uuid, to ? ENGINE_IN : ENGINE_OUT,
			       bytes / LINK_BYTES_PER_NS);
	return MAX(MAX(out_ns, in_ns), link_ns);
}

void cpu_pace_copy(struct cpu_context *context, const struct cpu_memory *from,
		   const struct cpu_memory *to, size_t bytes)
{
	const CUuuid *source = holder(context, from), *target = holder(context, to);

	if (cpu_settings.pace && (source || target))
		finish_at(context, book_copy(source, target, bytes));
}

uint64_t cpu_pace_stamp(void)
{
	cpu_thread.modelled = true;
	return cpu_settings.pace ? cpu_thread.model_ns : vgpu_now_ns();
}
