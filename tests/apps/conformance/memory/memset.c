// SPDX-License-Identifier: MIT
#include "tests/apps/conformance/conformance.h"

#define PITCH 32
#define ROWS 16

static uint8_t expected[ROWS][PITCH];

/* Notes three elements from byte 4 of @count rows, and returns the offset of the first. */
static size_t paint(size_t row, size_t count, uint32_t value, size_t size)
{
	for (size_t y = row; y < row + count; y++)
		for (size_t x = 0; x < 3; x++)
			memcpy(&expected[y][4 + x * size], &value, size);
	return row * PITCH + 4;
}

CASE(memset, each_width_sets_only_its_elements, 0)
{
	uint8_t got[ROWS][PITCH];
	CUdeviceptr rows;

	open_device(0);
	rows = device_alloc(sizeof(got));
	OK(cuMemsetD8(rows, 0, sizeof(got)));
	OK(cuMemsetD16(rows + paint(0, 1, 0x0102, 2), 0x0102, 3));
	OK(cuMemsetD16Async(rows + paint(1, 1, 0x0304, 2), 0x0304, 3, NULL));
	OK(cuMemsetD2D8(rows + paint(2, 2, 5, 1), PITCH, 5, 3, 2));
	OK(cuMemsetD2D8Async(rows + paint(4, 2, 6, 1), PITCH, 6, 3, 2, NULL));
	OK(cuMemsetD2D16(rows + paint(6, 2, 0x0708, 2), PITCH, 0x0708, 3, 2));
	OK(cuMemsetD2D16Async(rows + paint(8, 2, 0x090a, 2), PITCH, 0x090a, 3, 2, NULL));
	OK(cuMemsetD2D32(rows + paint(10, 2, 0x0b0c0d0e, 4), PITCH, 0x0b0c0d0e, 3, 2));
	OK(cuMemsetD2D32Async(rows + paint(12, 2, 0x0f101112, 4), PITCH, 0x0f101112, 3, 2, NULL));
	EXPECT_RESULT(cuMemsetD16(rows + 1, 1, 1), CUDA_ERROR_INVALID_VALUE);
	OK(cuMemcpyDtoH(got, rows, sizeof(got)));
	EXPECT_BYTES(got, expected, sizeof(got));
}
