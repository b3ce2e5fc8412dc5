// SPDX-License-Identifier: MIT
/*
 * The host side is a memfd, which members open through /proc. It has no name in any file system,
 * so it goes with the last rank that maps it, however that rank ends.
 */
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#include "workspace.h"

#define NAME_SIZE 64
#define PROBE_SIZE (512 * KIB) /* half of the smallest workspace */

/*
 * The staged path is left out if it is this many times slower than IPC. Behind a link, where the
 * GPU cannot address the rank's memory, its bytes also hold up everybody's calls.
 */
#define SLOW_ON_A_BUS 64
#define SLOW_ON_A_LINK 2

static size_t mapping_size(const struct workspace *workspace)
{
	return workspace->size + sizeof(struct progress);
}

static void name_file(char name[static NAME_SIZE], const struct invitation *invitation)
{
	snprintf(name, NAME_SIZE, "vgpu-mpi-%016lx%016lx", invitation->secret[0],
		 invitation->secret[1]);
}

static bool map_host_side(struct workspace *workspace, int fd)
{
	char *host = mmap(NULL, mapping_size(workspace), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (host == MAP_FAILED)
		return false;
	workspace->host = host;
	workspace->progress = (struct progress *)(host + workspace->size);
	/* Copies also work without this, but do not overlap. */
	workspace->registered =
		workspace->context && !driver.cuMemHostRegister(host, workspace->size, 0);
	return true;
}

static bool create_host_side(struct workspace *workspace, struct invitation *invitation)
{
	char name[NAME_SIZE];

	if (getentropy(invitation->secret, sizeof(invitation->secret)))
		return false;
	name_file(name, invitation);
	workspace->host_fd = memfd_create(name, MFD_CLOEXEC);
	invitation->process = getpid();
	invitation->host_fd = workspace->host_fd;
	return workspace->host_fd >= 0 && !ftruncate(workspace->host_fd, mapping_size(workspace)) &&
	       map_host_side(workspace, workspace->host_fd);
}

/* On another machine those numbers mean some other file, which has another name. */
static void open_host_side(struct workspace *workspace, const struct invitation *invitation)
{
	char path[NAME_SIZE], name[NAME_SIZE], target[2 * NAME_SIZE] = "";

	name_file(name, invitation);
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", invitation->process, invitation->host_fd);
	if (readlink(path, target, sizeof(target) - 1) < 0 || !strstr(target, name))
		return;
	workspace->host_fd = open(path, O_RDWR | O_CLOEXEC);
	if (workspace->host_fd >= 0)
		map_host_side(workspace, workspace->host_fd);
}

static CUresult adopt_device_side(struct workspace *workspace, CUdeviceptr address)
{
	struct location location;

	workspace->device = (char *)address;
	locate(workspace->device, &location);
	workspace->device_id = location.id;
	return lane_open(&workspace->ipc) ?: lane_open(&workspace->staged) ?: lane_open(&workspace->relay);
}

static CUresult create_device_side(struct workspace *workspace, struct invitation *invitation)
{
	CUdeviceptr address;
	CUresult result = driver.cuMemAlloc(&address, workspace->size)
				  ?: adopt_device_side(workspace, address);

	if (result)
		return result;
	invitation->is_open = !driver.cuIpcGetMemHandle(&invitation->handle, address);
	lane_copy(&workspace->relay, workspace->device, invitation->secret,
		  sizeof(invitation->secret));
	return lane_finish(&workspace->relay);
}

CUresult workspace_create(struct workspace *workspace, struct invitation *invitation)
{
	CUresult result = CUDA_SUCCESS;

	if (!create_host_side(workspace, invitation))
		result = CUDA_ERROR_OUT_OF_MEMORY;
	else if (workspace->context)
		result = create_device_side(workspace, invitation);
	if (result) {
		invitation->is_open = false;
		workspace_close(workspace);
	}
	return result;
}

/* The secret shows that a handle from another host has not opened something else by chance. */
static bool holds_secret(struct workspace *workspace, const struct invitation *invitation)
{
	uint64_t secret[2] = {};

	lane_copy(&workspace->ipc, secret, workspace->device, sizeof(secret));
	return !lane_finish(&workspace->ipc) && !memcmp(secret, invitation->secret, sizeof(secret));
}

bool workspace_open(struct workspace *workspace, const struct invitation *invitation)
{
	CUdeviceptr address;

	if (!invitation->is_open || driver.cuIpcOpenMemHandle(&address, invitation->handle,
							      CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS))
		return false;
	workspace->imported = true;
	if (adopt_device_side(workspace, address) || !holds_secret(workspace, invitation)) {
		workspace_close(workspace);
		return false;
	}
	open_host_side(workspace, invitation);
	return true;
}

/* The best of some tries, by the GPU's own clock, so that the way there does not count. */
static double time_copy(struct workspace *workspace, char *to, int tries)
{
	struct lane *lane = &workspace->relay;
	CUevent start = NULL, end = NULL;
	double best = INFINITY;
	float milliseconds;

	if (driver.cuEventCreate(&start, CU_EVENT_DEFAULT))
		return best;
	if (!driver.cuEventCreate(&end, CU_EVENT_DEFAULT)) {
		while (tries--) {
			driver.cuEventRecord(start, lane_stream(lane));
			lane_copy(lane, to, workspace->device, PROBE_SIZE);
			driver.cuEventRecord(end, lane_stream(lane));
			if (!lane_finish(lane) &&
			    !driver.cuEventElapsedTime(&milliseconds, start, end))
				best = MIN(best, MAX(milliseconds * 1e6, 1) / PROBE_SIZE);
		}
		driver.cuEventDestroy(end);
	}
	driver.cuEventDestroy(start);
	return best;
}

static int slowness_limit(void)
{
	int on_a_bus = 0;
	CUdevice device;

	if (!driver.cuCtxGetDevice(&device))
		driver.cuDeviceGetAttribute(
			&on_a_bus, CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
			device);
	return on_a_bus ? SLOW_ON_A_BUS : SLOW_ON_A_LINK;
}

void workspace_measure(struct workspace *workspace, struct speeds *speeds)
{
	static __thread CUcontext measured;
	static __thread struct speeds known;

	if (measured != workspace->context) {
		known.ipc = time_copy(workspace, workspace->device + PROBE_SIZE, 8);
		known.staged = time_copy(workspace, workspace->host, 2);
		known.staged_is_slow = !(known.staged / known.ipc < slowness_limit());
		measured = workspace->context;
	}
	*speeds = known;
}

bool workspace_is_alive(const struct workspace *workspace)
{
	struct location location;

	return !workspace->device ||
	       (locate(workspace->device, &location) && location.id == workspace->device_id);
}

static void close_in_driver(struct workspace *workspace)
{
	lane_close(&workspace->ipc);
	lane_close(&workspace->staged);
	lane_close(&workspace->relay);
	if (workspace->registered)
		driver.cuMemHostUnregister(workspace->host);
	if (workspace->imported)
		driver.cuIpcCloseMemHandle((uintptr_t)workspace->device);
	else if (workspace->device)
		driver.cuMemFree((uintptr_t)workspace->device);
}

void workspace_close(struct workspace *workspace)
{
	if (workspace->context && (workspace->device || workspace->registered) &&
	    workspace_is_alive(workspace) && !driver.cuCtxPushCurrent(workspace->context)) {
		close_in_driver(workspace);
		driver_leave_context();
	}
	if (workspace->host)
		munmap(workspace->host, mapping_size(workspace));
	if (workspace->host_fd >= 0)
		close(workspace->host_fd);
	*workspace = (struct workspace){ .context = workspace->context,
					 .size = workspace->size,
					 .host_fd = -1 };
}
