// SPDX-License-Identifier: MIT
/* The driver's log of errors. */
#include "conformance.h"
#include "linker.h"

#define LOG_SIZE 25600

static void make_the_driver_complain(void)
{
	CUdeviceptr address;

	EXPECT_RESULT(cuMemAlloc(&address, 1ULL << 50), CUDA_ERROR_OUT_OF_MEMORY);
}

CASE(logs, hold_what_failed_since_an_iterator, CUDA_13)
{
	char text[LOG_SIZE], saved[LOG_SIZE] = "", *path = file_with("");
	CUlogIterator for_memory, for_file;
	size_t size = sizeof(text);
	FILE *file;

	open_device(0);
	OK(cuLogsCurrent(&for_memory, 0));
	for_file = for_memory;
	make_the_driver_complain();
	OK(cuLogsDumpToMemory(&for_memory, text, &size, 0));
	EXPECT(size && size == strlen(text));

	OK(cuLogsDumpToFile(&for_file, path, 0));
	file = fopen(path, "r");
	EXPECT(file);
	EXPECT_EQ(fread(saved, 1, sizeof(saved), file), size);
	fclose(file);
	free(path);
	EXPECT_BYTES(saved, text, size);

	size = sizeof(text);
	OK(cuLogsDumpToMemory(&for_memory, text, &size, 0));
	EXPECT_EQ(size, 0);
}

CASE(logs, a_buffer_too_small_for_a_line_gets_none, CUDA_13)
{
	char text[2];
	size_t size = sizeof(text);

	open_device(0);
	make_the_driver_complain();
	EXPECT_RESULT(cuLogsDumpToMemory(NULL, text, &size, 0), CUDA_ERROR_INVALID_VALUE);
	EXPECT_EQ(size, 0);
}

static void count_message(void *count, CUlogLevel level, char *message, size_t length)
{
	EXPECT(length && strlen(message) <= length);
	++*(_Atomic int *)count;
}

CASE(logs, a_callback_hears_until_it_is_unregistered, CUDA_13)
{
	static _Atomic int early, late;
	CUlogsCallbackHandle handle;
	int heard;

	open_device(0);
	make_the_driver_complain();
	OK(cuLogsRegisterCallback(count_message, &early, &handle));
	EXPECT_EQ(early, 0);
	make_the_driver_complain();
	EVENTUALLY(early);
	OK(cuLogsUnregisterCallback(handle));
	heard = early;

	EXPECT_RESULT(cuLogsRegisterCallback(NULL, NULL, NULL), CUDA_ERROR_INVALID_VALUE);
	OK(cuLogsRegisterCallback(count_message, &late, NULL));
	make_the_driver_complain();
	EVENTUALLY(late);
	EXPECT_EQ(early, heard);
}
