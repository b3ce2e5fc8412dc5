// SPDX-License-Identifier: MIT
#include <cstdint>

static __global__ void square(uint32_t *word)
{
	*word *= *word;
}

extern "C" int plugin_square(unsigned long long word)
{
	square<<<1, 1>>>((uint32_t *)word);
	return cudaGetLastError();
}
