// SPDX-License-Identifier: MIT
#include <openssl/sha.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"
#include "quota.h"
#include "roll.h"
#include "session.h"
#include "tools/vgpud/account.h"
#include "worker.h"

static struct account *account; /* NULL while the daemon probes the driver */
static unsigned int seat;
static uint8_t ordinals[VGPU_MAX_HOST_GPUS];
static struct driver unlimited;

int worker_join_account(int fd, unsigned int own_seat, const uint8_t *host_ordinals)
{
	account = mmap(NULL, sizeof(*account), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	seat = own_seat;
	memcpy(ordinals, host_ordinals, sizeof(ordinals));
	return account == MAP_FAILED ? -1 : 0;
}

static unsigned int resource_of(CUdevice device)
{
	return device == PINNED_MEMORY ? RESOURCE_PINNED
				       : ordinals[(unsigned int)device % VGPU_MAX_HOST_GPUS];
}

bool quota_limits(CUdevice device)
{
	return account_limit(account, resource_of(device));
}

void quota_count(CUdevice device, uint64_t bytes)
{
	account->held[seat][resource_of(device)] += bytes;
	if (device != PINNED_MEMORY)
		session_usage_of(device)->device_memory += bytes;
}

static bool fits_now(unsigned int resource, uint64_t bytes)
{
	uint64_t limit = account_limit(account, resource), held = account_held(account, resource);

	return held <= limit && bytes <= limit - held;
}

static bool fits(CUdevice device, uint64_t bytes)
{
	if (fits_now(resource_of(device), bytes))
		return true;
	roll_call(resource_of(device));
	return fits_now(resource_of(device), bytes);
}

bool quota_is_exceeded(CUdevice device)
{
	return quota_limits(device) && !fits(device, 0);
}

/* Of two workers that charge at once, at least one sees the other's charge in the second check. */
CUresult quota_charge(CUdevice device, uint64_t bytes)
{
	if (bytes && quota_limits(device) && !fits(device, bytes))
		return CUDA_ERROR_OUT_OF_MEMORY;
	quota_count(device, bytes);
	if (!bytes || !quota_is_exceeded(device))
		return CUDA_SUCCESS;
	quota_count(device, -bytes);
	return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult get_size(size_t *size, CUdevice device)
{
	CUresult result = unlimited.cuDeviceTotalMem_v2(size, device);
	uint64_t limit = account->gpu_limit;

	if (!result && limit)
		*size = MIN(*size, limit);
	return result;
}

static CUresult get_room(size_t *room, size_t *size)
{
	CUresult result = unlimited.cuMemGetInfo_v2(room, size);
	uint64_t limit = account->gpu_limit, left;
	CUdevice device;

	if (result || !limit || driver.cuCtxGetDevice(&device))
		return result;
	roll_call(resource_of(device));
	left = account_room(account, resource_of(device));
	*room = MIN(*room, left);
	*size = MIN(*size, limit);
	return CUDA_SUCCESS;
}

static uint64_t digest_of(const char handle[CU_IPC_HANDLE_SIZE])
{
	uint64_t digest[SHA256_DIGEST_LENGTH / sizeof(uint64_t)];

	if (!SHA256((const uint8_t *)handle, CU_IPC_HANDLE_SIZE, (uint8_t *)digest))
		session_abort("out of memory");
	return digest[0];
}

static bool is_exported(const char *handle)
{
	uint64_t digest = digest_of(handle), count = account->export_count;

	for (uint64_t age = 0; age < MIN(count, ACCOUNT_EXPORTS); age++)
		if (account->exports[(count - 1 - age) % ACCOUNT_EXPORTS] == digest)
			return true;
	return false;
}

static CUresult note_export(const char *handle, CUresult result)
{
	if (!result)
		account->exports[account->export_count++ % ACCOUNT_EXPORTS] = digest_of(handle);
	return result;
}

static CUresult export_memory(CUipcMemHandle *handle, CUdeviceptr address)
{
	return note_export(handle->reserved, unlimited.cuIpcGetMemHandle(handle, address));
}

static CUresult export_event(CUipcEventHandle *handle, CUevent event)
{
	return note_export(handle->reserved, unlimited.cuIpcGetEventHandle(handle, event));
}

static CUresult import_memory(CUdeviceptr *address, CUipcMemHandle handle, unsigned int flags)
{
	return is_exported(handle.reserved)
		       ? unlimited.cuIpcOpenMemHandle_v2(address, handle, flags)
		       : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult import_event(CUevent *event, CUipcEventHandle handle)
{
	return is_exported(handle.reserved) ? unlimited.cuIpcOpenEventHandle(event, handle)
					    : CUDA_ERROR_INVALID_HANDLE;
}

void quota_open(void)
{
	if (!account)
		return;
	unlimited = driver;
	driver.cuDeviceTotalMem_v2 = get_size;
	driver.cuMemGetInfo_v2 = get_room;
	driver.cuIpcGetMemHandle = export_memory;
	driver.cuIpcGetEventHandle = export_event;
	driver.cuIpcOpenMemHandle_v2 = import_memory;
	driver.cuIpcOpenEventHandle = import_event;
}
