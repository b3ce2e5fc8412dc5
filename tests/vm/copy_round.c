// SPDX-License-Identifier: MIT
/* Sends bytes through each GPU in turn and back: just enough for windows, at odd places. */
#include <cuda.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

#define SIZE (MIB + 4321)

#define CHECK(call) ((call) == CUDA_SUCCESS ? (void)0 : errx(EXIT_FAILURE, "%s failed", #call))

int main(void)
{
	static _Alignas(4096) unsigned char sent[SIZE + 100], back[SIZE + 7];
	CUdeviceptr memory = 0;
	int count;

	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = 1 + i % 251;
	CHECK(cuInit(0));
	CHECK(cuDeviceGetCount(&count));
	for (int device = 0; device < count; device++) {
		CUdeviceptr before = memory;
		CUcontext context;

		CHECK(cuDevicePrimaryCtxRetain(&context, device));
		CHECK(cuCtxSetCurrent(context));
		CHECK(cuMemAlloc(&memory, SIZE));
		CHECK(before ? cuMemcpyDtoD(memory, before, SIZE)
			     : cuMemcpyHtoD(memory, sent + 100, SIZE));
		CHECK(cuCtxSynchronize());
	}
	CHECK(cuMemcpyDtoH(back + 7, memory, SIZE));
	if (memcmp(back + 7, sent + 100, SIZE) != 0)
		errx(EXIT_FAILURE, "other bytes came back");
	printf("%zu\n", (size_t)SIZE);
	return EXIT_SUCCESS;
}
