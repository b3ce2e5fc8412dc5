// SPDX-License-Identifier: MIT
/* Prints the UUID of each device, in order, or the error from cuInit. */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

static void check(CUresult result)
{
	const char *name = "an unnamed error";

	if (result == CUDA_SUCCESS)
		return;
	cuGetErrorName(result, &name);
	puts(name);
	exit(EXIT_FAILURE);
}

/* Asks the device's own context, so that an ordinal which comes back unmapped shows. */
static CUdevice ordinal_in_use(CUdevice device)
{
	CUdeviceptr address;
	CUcontext context;
	int ordinal;

	check(cuDevicePrimaryCtxRetain(&context, device));
	check(cuCtxSetCurrent(context));
	check(cuMemAlloc(&address, 1));
	check(cuPointerGetAttribute(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address));
	return ordinal;
}

int main(void)
{
	int count;

	check(cuInit(0));
	check(cuDeviceGetCount(&count));
	for (int ordinal = 0; ordinal < count; ordinal++) {
		CUdevice device;
		CUuuid uuid;

		check(cuDeviceGet(&device, ordinal));
		check(cuDeviceGetUuid(&uuid, device));
		printf("%d GPU", ordinal_in_use(device));
		for (int i = 0; i < 16; i++) {
			if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
				putchar('-');
			printf("%02x", (unsigned char)uuid.bytes[i]);
		}
		putchar('\n');
	}
	return EXIT_SUCCESS;
}
