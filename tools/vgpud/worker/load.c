// SPDX-License-Identifier: MIT
/* Loads a module or a library, and describes its kernels so that the client need not ask. */
#include <string.h>

#include "api/fatbin.h"
#include "call.h"
#include "channel.h"
#include "driver.h"
#include "handle.h"
#include "layout.h"
#include "session.h"

struct jit {
	unsigned int count;
	CUjit_option options[2 * JIT_MAX_OPTIONS];
	void *values[2 * JIT_MAX_OPTIONS];
};

/* Not on the stack: a driver that loads lazily might write to them after the call. */
static __thread char info_log[JIT_LOG_SIZE], error_log[JIT_LOG_SIZE];

static void add_option(struct jit *jit, CUjit_option option, void *value)
{
	jit->options[jit->count] = option;
	jit->values[jit->count++] = value;
}

static CUresult read_options(const struct jit_option *options, uint32_t count, struct jit *jit)
{
	info_log[0] = error_log[0] = '\0';
	jit->count = 0;

	for (const struct jit_option *each = options; each < options + count; each++) {
		uint64_t value = each->value;

		if (!jit_option_is_number(each->option))
			return CUDA_ERROR_INVALID_VALUE;
		if (each->option == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES) {
			add_option(jit, CU_JIT_INFO_LOG_BUFFER, info_log);
			value = JIT_LOG_SIZE;
		} else if (each->option == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) {
			add_option(jit, CU_JIT_ERROR_LOG_BUFFER, error_log);
			value = JIT_LOG_SIZE;
		}
		add_option(jit, each->option, (void *)value);
	}
	return CUDA_SUCCESS;
}

/* With separate compilation, the driver may have to link the prelinked fatbins again. */
static CUresult wrap(const struct load_request *request, const char *image,
		     struct fatbin_wrapper *wrapper)
{
	uint64_t offset = 0;

	for (uint32_t i = 0; i <= request->prelinked_count; i++) {
		const struct fatbin_header *header = (const void *)(image + offset);

		if (offset + sizeof(*header) > request->image_size ||
		    header->entries_size > request->image_size)
			return CUDA_ERROR_INVALID_IMAGE;
		*(i ? &wrapper->prelinked[i - 1] : &wrapper->fatbin) = header;
		offset += ALIGN_UP(header->header_size + header->entries_size, 8);
	}
	return CUDA_SUCCESS;
}

static CUresult load_image(const struct load_request *request, const void *image, struct jit *jit,
			   void **loaded)
{
	struct fatbin_wrapper wrapper = { .magic = FATBIN_WRAPPER_MAGIC,
					  .version = FATBIN_WRAPPER_PRELINKED };
	CUresult result = CUDA_SUCCESS;

	if (request->prelinked_count) {
		wrapper.prelinked = session_allocate((request->prelinked_count + 1) * sizeof(void *));
		result = wrap(request, image, &wrapper);
		image = &wrapper;
	}
	if (!result && handle_kind(request->handle) == HANDLE_LIBRARY)
		result = driver.cuLibraryLoadData((CUlibrary *)loaded, image, jit->options,
						  jit->values, jit->count, NULL, NULL, 0);
	else if (!result)
		result = driver.cuModuleLoadDataEx((CUmodule *)loaded, image, jit->count,
						   jit->options, jit->values);
	free(wrapper.prelinked);
	return result;
}

static CUresult describe_kernel(struct call *call, void *function, bool is_kernel)
{
	struct kernel_record *record;
	struct layout *layout;
	size_t parameters_size;
	const char *name;
	CUresult result = is_kernel ? driver.cuKernelGetName(&name, function) :
				      driver.cuFuncGetName(&name, function);

	result = result ?: layout_read(function, is_kernel, &layout);
	if (result)
		return result;

	parameters_size = layout->count * sizeof(layout->parameters[0]);
	record = call_reply(call, sizeof(*record) + parameters_size + ALIGN_UP(strlen(name) + 1, 4));
	record->parameter_count = layout->count;
	record->name_size = ALIGN_UP(strlen(name) + 1, 4);
	stpcpy(mempcpy(record + 1, layout->parameters, parameters_size), name);
	free(layout);
	return CUDA_SUCCESS;
}

static CUresult describe_kernels(struct call *call, void *loaded, bool is_library,
				 unsigned int *count)
{
	void **functions;
	CUresult result = is_library ? driver.cuLibraryGetKernelCount(count, loaded) :
				       driver.cuModuleGetFunctionCount(count, loaded);

	if (result || !*count)
		return result;

	functions = session_allocate(*count * sizeof(*functions));
	result = is_library ?
			 driver.cuLibraryEnumerateKernels((CUkernel *)functions, *count, loaded) :
			 driver.cuModuleEnumerateFunctions((CUfunction *)functions, *count, loaded);
	for (unsigned int i = 0; i < *count && !result; i++)
		result = describe_kernel(call, functions[i], is_library);
	free(functions);
	return result;
}

static CUresult load_and_describe(struct call *call, const void *image, struct jit *jit,
				  unsigned int *kernel_count)
{
	const struct load_request *request = call->request;
	bool is_library = handle_kind(request->handle) == HANDLE_LIBRARY;
	void *loaded;
	CUresult result = load_image(request, image, jit, &loaded);

	if (result)
		return result;
	result = describe_kernels(call, loaded, is_library, kernel_count);
	if (!result)
		handle_bind(request->handle, loaded);
	else if (is_library)
		driver.cuLibraryUnload(loaded);
	else
		driver.cuModuleUnload(loaded);
	return result;
}

static uint32_t add_log(struct call *call, const char *log)
{
	size_t size = strnlen(log, JIT_LOG_SIZE);

	memcpy(call_reply(call, size), log, size);
	return size;
}

CUresult serve_load(struct call *call)
{
	const struct load_request *request = call->request;
	size_t options_size = request->option_count * sizeof(struct jit_option);
	struct load_reply reply = {};
	struct jit jit;
	char *image;
	CUresult result;

	if (request->option_count > JIT_MAX_OPTIONS || request->image_size > IMAGE_MAX_SIZE ||
	    request->prelinked_count > IMAGE_MAX_PRELINKED)
		return CUDA_ERROR_INVALID_VALUE;
	result = read_options(call_part(call, sizeof(*request), options_size), request->option_count,
			      &jit);
	if (result)
		return result;

	/* The extra byte ends a text, whatever the client sent. */
	image = calloc(1, request->image_size + 1);
	if (!image)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (request->transfer)
		channel_fetch(request->transfer, image, request->image_size);
	else
		memcpy(image, call_part(call, sizeof(*request) + options_size, request->image_size),
		       request->image_size);

	call_reply(call, sizeof(reply));
	result = load_and_describe(call, image, &jit, &reply.kernel_count);
	free(image);

	reply.info_log_size = add_log(call, info_log);
	reply.error_log_size = add_log(call, error_log);
	memcpy(call->reply, &reply, sizeof(reply));
	return result;
}
