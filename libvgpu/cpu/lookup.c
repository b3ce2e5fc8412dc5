// SPDX-License-Identifier: MIT
/* The calls that work before cuInit. */
#include "api/description.h"
#include "cpu/device/device.h"
#include "cpu/lookup.h"
#include "private/private.h"

CALL(cuDriverGetVersion, NEEDS_NOTHING, int *version)
{
	return ANSWER(version, cpu_cuda_version());
}

CALL(cuGetExportTable, NEEDS_NOTHING, const void **table, const CUuuid *id)
{
	return vgpu_private_get_table(table, id);
}

static int compare_name(const void *name, const void *entry)
{
	return strcmp(name, ((const struct cpu_entry_point *)entry)->name);
}

static CUdriverProcAddressQueryResult find_entry_point(void **function, const char *name,
						       int version, bool per_thread)
{
	const struct cpu_entry_point *end = cpu_entry_points + cpu_entry_point_count;
	const struct cpu_entry_point *entry = bsearch(name, cpu_entry_points, cpu_entry_point_count,
						      sizeof(*entry), compare_name);

	*function = NULL;
	if (!entry)
		return CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
	while (entry > cpu_entry_points && !compare_name(name, entry - 1))
		entry--;
	for (; entry < end && !compare_name(name, entry); entry++) {
		if (entry->version <= version) {
			*function = per_thread ? entry->per_thread_function : entry->function;
			return CU_GET_PROC_ADDRESS_SUCCESS;
		}
	}
	return CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
}

CALL(cuGetProcAddress_v2, NEEDS_NOTHING, const char *name, void **function, int version,
     cuuint64_t flags, CUdriverProcAddressQueryResult *status)
{
	CUdriverProcAddressQueryResult found;

	if (!name || !function || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
		return CUDA_ERROR_INVALID_VALUE;
	*function = NULL;
	/* Drivers for CUDA 12 take any version, and give what they have. */
	if (version > cpu_cuda_version() && cpu_cuda_version() >= 13000)
		return CUDA_ERROR_INVALID_VALUE;
	found = find_entry_point(function, name, MIN(version, cpu_cuda_version()),
				 flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
	SET_IF_WANTED(status, found);
	return CUDA_SUCCESS;
}

CALL(cuGetProcAddress, NEEDS_NOTHING, const char *name, void **function, int version,
     cuuint64_t flags)
{
	TRY(call_cuGetProcAddress_v2(name, function, version, flags, NULL));
	return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

const struct cpu_error *cpu_error_find(CUresult code)
{
	const struct cpu_error *error = cpu_errors;

	while (error->name && error->code != code)
		error++;
	return error;
}

CALL(cuGetErrorName, NEEDS_NOTHING, CUresult code, const char **name)
{
	TRY(ANSWER(name, cpu_error_find(code)->name));
	return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CALL(cuGetErrorString, NEEDS_NOTHING, CUresult code, const char **text)
{
	TRY(ANSWER(text, error_description(code) ?: cpu_error_find(code)->text));
	return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
