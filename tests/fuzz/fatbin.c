// SPDX-License-Identifier: MIT
/* A module image: how it is measured, and what the client and the CPU device find in it. */
#include "base/declared.h"
#include "base/fatbin.h"
#include "cpu/code/module.h"
#include "fuzz.h"

#define SM 90

struct cpu_settings cpu_settings = { .sm = SM };
__thread struct cpu_thread cpu_thread;

static void open_image(const void *image, size_t size)
{
	struct ptx_sources sources = { 0 };
	struct ptx_program *outline;
	struct vgpu_error error;

	ptx_sources_add(&sources, image, size, SM, &error);
	ptx_sources_free(&sources);
	if (!cpu_outline_create(&outline, image, size))
		cpu_outline_destroy(outline);
}

static void meet(struct kernel_search *search, const struct declared_kernel *kernel)
{
	size_t last = kernel->count ? kernel->sizes[kernel->count - 1] : 0;

	fuzz_assert(last + strlen(kernel->name) < 4 * GIB);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	size_t claimed = vgpu_code_size(data, size);

	fuzz_assert(claimed <= size);
	vgpu_search_kernels(&(struct kernel_search){ .meet = meet, .sm = SM }, data, size);
	open_image(data, size);
	if (claimed) {
		/* As a worker hands it to a driver, with no length. */
		void *exact = cpu_duplicate(data, claimed);

		open_image(exact, SIZE_MAX);
		free(exact);
	}
	return 0;
}
