// SPDX-License-Identifier: MIT
#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

#include "file.h"

static CUresult read_whole(FILE *file, size_t limit, void **bytes, size_t *size)
{
	struct stat status;

	if (fstat(fileno(file), &status) || !S_ISREG(status.st_mode))
		return CUDA_ERROR_FILE_NOT_FOUND;
	*size = status.st_size;
	if (!*size || *size > limit)
		return CUDA_ERROR_INVALID_IMAGE;

	*bytes = malloc(*size);
	if (!*bytes)
		return CUDA_ERROR_OUT_OF_MEMORY;
	return fread(*bytes, *size, 1, file) == 1 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult file_read(const char *path, size_t limit, void **bytes, size_t *size)
{
	FILE *file = path ? fopen(path, "re") : NULL;
	CUresult result;

	*bytes = NULL;
	if (!file)
		return path ? CUDA_ERROR_FILE_NOT_FOUND : CUDA_ERROR_INVALID_VALUE;
	result = read_whole(file, limit, bytes, size);
	fclose(file);
	return result;
}

CUresult file_write(const char *path, const void *bytes, size_t size)
{
	FILE *file = fopen(path, "we");
	bool written = file && (!size || fwrite(bytes, size, 1, file) == 1);

	return file && !fclose(file) && written ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
}
