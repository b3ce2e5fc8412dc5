// SPDX-License-Identifier: MIT
/* A library is an image that becomes a module in each context that first needs it. */
#include "module.h"

static void close_library(void *object)
{
	struct cpu_library *library = object;

	while (library->modules.count)
		cpu_close(library->modules.items[0]);
	for (size_t i = 0; i < library->image->program->kernel_count; i++) {
		cpu_close(library->kernels[i]);
		library->kernels[i] = NULL;
	}
}

static void free_library(void *object)
{
	struct cpu_library *library = object;

	for (size_t i = 0; i < library->image->program->variable_count; i++)
		cpu_close(library->managed[i]);
	cpu_list_clear(&library->modules);
	free(library->managed);
	free(library->kernels);
}

static const struct cpu_class library_class = { .close = close_library, .free = free_library };
const struct cpu_class cpu_kernel_class;

static struct cpu_module *find_module(const struct cpu_library *library,
				      const struct cpu_context *context)
{
	struct cpu_module *module;

	for_each_item(module, &library->modules)
		if (module->object.context == context)
			return cpu_hold(module);
	return NULL;
}

/* A lazy load waits for the context's work, as it can on a GPU. */
static CUresult get_module(struct cpu_module **module, struct cpu_library *library,
			   struct cpu_context *context)
{
	if (!find_module(library, context))
		TRY(cpu_context_finish(context));
	if (!library->object.handle)
		return CUDA_ERROR_INVALID_HANDLE;
	*module = find_module(library, context);
	return *module ? CUDA_SUCCESS : cpu_module_create(module, context, library->image, library);
}

CUresult cpu_kernel_function(struct cpu_function **function, const struct cpu_kernel *kernel,
			     struct cpu_context *context)
{
	struct cpu_module *module;

	TRY(get_module(&module, kernel->library, context));
	*function = cpu_module_function(module, kernel->code - module->image->program->kernels);
	(*function)->loaded = true;
	return CUDA_SUCCESS;
}

static CUresult create_managed(struct cpu_library *library)
{
	const struct ptx_program *program = library->image->program;
	struct ptx_instance *instance = NULL;
	CUresult result = CUDA_SUCCESS;

	for (size_t i = 0; i < program->variable_count; i++) {
		if (program->variables[i].kind == PTX_VARIABLE_MANAGED)
			TRY(cpu_variable_allocate(&library->managed[i], &program->variables[i],
						  NULL));
	}
	if (!library->image->is_outline) {
		instance = cpu_instance_create(library->image, library->managed);
		if (!instance)
			return CUDA_ERROR_OUT_OF_MEMORY;
	}
	for (size_t i = 0; i < program->variable_count && !result; i++) {
		if (!library->managed[i] ||
		    (instance ? ptx_instance_initialize(instance, i, library->managed[i]->host)
			      : cpu_outline_initialize(program, i, library->managed)))
			continue;
		vgpu_log(
			"the CPU device cannot start managed variable %s with the address of one that each context has its own copy of; assign it at run time",
			program->variables[i].name);
		result = CUDA_ERROR_NOT_SUPPORTED;
	}
	ptx_instance_destroy(instance);
	return result;
}

static CUresult load(CUlibrary *handle, struct cpu_image *image)
{
	struct cpu_library *library = cpu_create(&library_class, sizeof(*library), NULL);
	struct cpu_context *context;
	struct cpu_module *module;

	library->image = image;
	library->kernels = cpu_alloc(image->program->kernel_count, sizeof(void *));
	library->managed = cpu_alloc(image->program->variable_count, sizeof(void *));
	cpu_use(library, image);
	TRY(create_managed(library));
	TRY(ANSWER(handle, cpu_publish(library)));
	/* A failure here will come again, to whoever first needs the module. */
	if (cpu_settings.eager_loading && !cpu_context_get(&context, NULL))
		get_module(&module, library, context);
	return CUDA_SUCCESS;
}

/* None of them matters here: the image is always decoded at once. */
static CUresult check_options(const CUlibraryOption *options, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		if (!options || options[i] >= CU_LIBRARY_NUM_OPTIONS)
			return CUDA_ERROR_INVALID_VALUE;
	return CUDA_SUCCESS;
}

CALL(cuLibraryLoadData, NEEDS_INIT, CUlibrary *handle, const void *bytes, CUjit_option *jit_options,
     void **jit_values, unsigned int jit_count, CUlibraryOption *options, void **values,
     unsigned int count)
{
	struct cpu_image *image;
	struct cpu_jit_log log;

	TRY(check_options(options, count));
	TRY(cpu_jit_options(&log, jit_count, jit_options, jit_values));
	TRY(cpu_image_load(&image, bytes, SIZE_MAX, &log));
	return load(handle, image);
}

CALL(cuLibraryLoadFromFile, NEEDS_INIT, CUlibrary *handle, const char *path,
     CUjit_option *jit_options, void **jit_values, unsigned int jit_count, CUlibraryOption *options,
     void **values, unsigned int count)
{
	struct cpu_image *image;
	struct cpu_jit_log log;

	TRY(check_options(options, count));
	TRY(cpu_jit_options(&log, jit_count, jit_options, jit_values));
	TRY(cpu_image_load_file(&image, path, &log));
	return load(handle, image);
}

static CUresult get_library(struct cpu_library **library, CUlibrary handle)
{
	*library = cpu_lookup(&library_class, handle);
	return *library ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

/* The runtime calls this as the process exits, so it must not wait for a kernel. */
CALL(cuLibraryUnload, NEEDS_INIT, CUlibrary handle)
{
	struct cpu_library *library;

	TRY(get_library(&library, handle));
	cpu_close(library);
	return CUDA_SUCCESS;
}

static CUkernel kernel_handle(struct cpu_library *library, size_t index)
{
	struct cpu_kernel *kernel = library->kernels[index];

	if (kernel)
		return kernel->object.handle;
	kernel = cpu_create(&cpu_kernel_class,
			    sizeof(*kernel) + cpu_device_count * sizeof(kernel->tuning[0]), NULL);
	kernel->library = library;
	kernel->code = &library->image->program->kernels[index];
	cpu_use(kernel, library);
	library->kernels[index] = kernel;
	return cpu_publish(kernel);
}

CALL(cuLibraryGetKernel, NEEDS_INIT, CUkernel *kernel, CUlibrary handle, const char *name)
{
	struct cpu_library *library;
	long index;

	TRY(get_library(&library, handle));
	if (!name)
		return CUDA_ERROR_INVALID_VALUE;
	index = cpu_image_kernel(library->image, name);
	return index < 0 ? CUDA_ERROR_NOT_FOUND : ANSWER(kernel, kernel_handle(library, index));
}

CALL(cuLibraryGetKernelCount, NEEDS_INIT, unsigned int *count, CUlibrary handle)
{
	struct cpu_library *library;

	TRY(get_library(&library, handle));
	return ANSWER(count, library->image->program->kernel_count);
}

CALL(cuLibraryEnumerateKernels, NEEDS_INIT, CUkernel *kernels, unsigned int count, CUlibrary handle)
{
	struct cpu_library *library;

	TRY(get_library(&library, handle));
	if (!kernels)
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t i = 0; i < MIN(count, library->image->program->kernel_count); i++)
		kernels[i] = kernel_handle(library, i);
	return CUDA_SUCCESS;
}

CALL(cuLibraryGetModule, NEEDS_CONTEXT, CUmodule *module_handle, CUlibrary handle)
{
	struct cpu_library *library;
	struct cpu_module *module;

	TRY(get_library(&library, handle));
	TRY(get_module(&module, library, cpu_thread.context));
	return ANSWER(module_handle, module->object.handle);
}

CALL(cuLibraryGetGlobal, NEEDS_CONTEXT, CUdeviceptr *address, size_t *size, CUlibrary handle,
     const char *name)
{
	struct cpu_library *library;
	struct cpu_module *module;

	TRY(get_library(&library, handle));
	TRY(get_module(&module, library, cpu_thread.context));
	return cpu_module_global(module, name, address, size);
}

CALL(cuLibraryGetManaged, NEEDS_INIT, CUdeviceptr *address, size_t *size, CUlibrary handle,
     const char *name)
{
	struct cpu_library *library;
	long index;

	TRY(get_library(&library, handle));
	if (!name || (!address && !size))
		return CUDA_ERROR_INVALID_VALUE;
	index = cpu_image_variable(library->image, name);
	if (index < 0 || !library->managed[index])
		return CUDA_ERROR_NOT_FOUND;
	SET_IF_WANTED(address, library->managed[index]->start);
	SET_IF_WANTED(size, library->managed[index]->size);
	return CUDA_SUCCESS;
}

CALL(cuKernelGetLibrary, NEEDS_INIT, CUlibrary *library, CUkernel handle)
{
	const struct cpu_kernel *kernel = cpu_lookup(&cpu_kernel_class, handle);

	return kernel ? ANSWER(library, kernel->library->object.handle) : CUDA_ERROR_INVALID_HANDLE;
}

CALL(cuKernelGetFunction, NEEDS_CONTEXT, CUfunction *function_handle, CUkernel handle)
{
	const struct cpu_kernel *kernel = cpu_lookup(&cpu_kernel_class, handle);
	struct cpu_function *function;

	if (!kernel)
		return CUDA_ERROR_INVALID_HANDLE;
	TRY(cpu_kernel_function(&function, kernel, cpu_thread.context));
	return ANSWER(function_handle, function->object.handle);
}
