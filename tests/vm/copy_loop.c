// SPDX-License-Identifier: MIT
/* Copies to a GPU and back until a call fails, so that a test can break things under it. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"

static void check(CUresult result)
{
	const char *name = "an unnamed error";

	if (result == CUDA_SUCCESS)
		return;
	cuGetErrorName(result, &name);
	puts(name);
	exit(EXIT_FAILURE);
}

int main(void)
{
	static char bytes[8 * MIB];
	CUdeviceptr memory;
	CUcontext context;

	check(cuInit(0));
	check(cuDevicePrimaryCtxRetain(&context, 0));
	check(cuCtxSetCurrent(context));
	check(cuMemAlloc(&memory, sizeof(bytes)));
	printf("copying in process %d\n", getpid());
	fflush(stdout);
	for (;;) {
		check(cuMemcpyHtoD(memory, bytes, sizeof(bytes)));
		check(cuMemcpyDtoH(bytes, memory, sizeof(bytes)));
	}
}
