// SPDX-License-Identifier: MIT
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/cubin.h"
#include "base/log.h"
#include "base/util.h"
#include "link_check.h"

/* With the largest size that any input gives each parameter. */
struct known {
	const char *name;
	uint32_t count;
	uint16_t *sizes;
};

struct survey {
	struct kernel_search search;
	struct link_inputs *inputs;
	const char *host;
};

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct known *)left)->name, ((const struct known *)right)->name);
}

static struct known *find(struct link_inputs *inputs, const char *name)
{
	struct known **found =
		tfind(&(struct known){ .name = name }, &inputs->kernels, compare_names);

	return found ? *found : NULL;
}

static struct known *add(struct link_inputs *inputs, const char *name)
{
	size_t name_size = strlen(name) + 1;
	struct known *known = calloc(1, sizeof(*known) + name_size);

	if (!known)
		return NULL;
	known->name = memcpy(known + 1, name, name_size);
	if (tsearch(known, &inputs->kernels, compare_names))
		return known;
	free(known);
	return NULL;
}

static void remember(struct kernel_search *search, const struct declared_kernel *kernel)
{
	struct link_inputs *inputs = container_of(search, struct survey, search)->inputs;
	struct known *known;
	uint16_t *sizes;

	if (!kernel->count)
		return;
	known = find(inputs, kernel->name) ?: add(inputs, kernel->name);
	sizes = known ? reallocarray(known->sizes, MAX(known->count, kernel->count), sizeof(*sizes))
		      : NULL;
	if (!sizes) {
		search->incomplete = true;
		return;
	}
	for (uint32_t i = 0; i < kernel->count; i++)
		sizes[i] = i < known->count ? MAX(sizes[i], kernel->sizes[i]) : kernel->sizes[i];
	known->sizes = sizes;
	known->count = MAX(known->count, kernel->count);
}

void link_inputs_add(struct link_inputs *inputs, const void *code, size_t size)
{
	struct survey survey = { .search.meet = remember, .inputs = inputs };

	vgpu_search_kernels(&survey.search, code, size);
	inputs->incomplete |= survey.search.incomplete;
}

static bool fits(const struct declared_kernel *kernel, const struct known *known)
{
	for (uint32_t i = 0; i < kernel->count; i++)
		if (i >= known->count || kernel->sizes[i] > known->sizes[i])
			return false;
	return true;
}

static void judge(struct kernel_search *search, const struct declared_kernel *kernel)
{
	const struct survey *survey = container_of(search, struct survey, search);
	const struct known *known = find(survey->inputs, kernel->name);

	/* A linker may add kernels of its own, for which the program has no arguments. */
	if (search->done || !kernel->count ||
	    (known ? fits(kernel, known) : !survey->inputs->incomplete))
		return;
	search->done = true;
	if (known)
		vgpu_log(
			"the linker of %s enlarged the parameters of %.400s; do not trust that host",
			survey->host, kernel->name);
	else
		vgpu_log(
			"%.400s comes from an input that vgpu cannot read, such as LTO IR, so its parameters cannot be checked; link it with nvJitLink",
			kernel->name);
}

bool link_inputs_bear_out(struct link_inputs *inputs, const void *output, size_t size,
			  const char *host)
{
	struct survey survey = { .search.meet = judge, .inputs = inputs, .host = host };

	/* A load takes no length, and would send whatever lies beyond. */
	if (cubin_open(&(struct cubin){}, output, size))
		vgpu_search_kernels(&survey.search, output, size);
	else
		survey.search.incomplete = true;

	if (survey.search.incomplete)
		vgpu_log("the linker of %s made a damaged image; do not trust that host", host);
	return !survey.search.done && !survey.search.incomplete;
}

static void forget(void *known)
{
	free(((struct known *)known)->sizes);
	free(known);
}

void link_inputs_free(struct link_inputs *inputs)
{
	tdestroy(inputs->kernels, forget);
}
