/* SPDX-License-Identifier: MIT */
/* Code: images, the modules and libraries made from them, and launches. */
#ifndef VGPU_CPU_MODULE_H
#define VGPU_CPU_MODULE_H

#include "cpu/memory/memory.h"

/* A decoded image. */
struct cpu_image {
	struct cpu_object object;
	struct ptx_program *program;
	bool is_outline;	   /* a cubin's names, sizes and data, with no code */
	struct vgpu_error no_code; /* why, outside a dry run */
};

/* Where a load or link reports its failure: from the caller's JIT options. */
struct cpu_jit_log {
	char *text;
	size_t size;
	void **size_slot;
};

CUresult cpu_jit_options(struct cpu_jit_log *log, unsigned int count, const CUjit_option *options,
			 void **values);
void cpu_jit_report(const struct cpu_jit_log *log, const struct vgpu_error *error);
/* @size is SIZE_MAX where the caller gave none. Drops the lock. */
CUresult cpu_image_load(struct cpu_image **image, const void *bytes, size_t size,
			const struct cpu_jit_log *log);
CUresult cpu_image_load_file(struct cpu_image **image, const char *path,
			     const struct cpu_jit_log *log);
/* The caller frees @bytes, which have a NUL added. */
CUresult cpu_read_file(char **bytes, size_t *size, const char *path);
/* Like ptx_sources_add(), but also takes the linker's output. */
CUresult cpu_sources_add(struct ptx_sources *sources, const void *bytes, size_t size,
			 struct vgpu_error *error);
/* Whether @bytes is a fatbin with machine code for a GPU of the device's compute capability. */
bool cpu_has_machine_code(const void *bytes, size_t size);
/* The index of a kernel or variable, or -1. */
long cpu_image_kernel(const struct cpu_image *image, const char *name);
long cpu_image_variable(const struct cpu_image *image, const char *name);

CUresult cpu_outline_create(struct ptx_program **program, const void *bytes, size_t size);
/* Fills zeroed variable @index. False if it holds the address of a variable that is NULL. */
bool cpu_outline_initialize(const struct ptx_program *program, size_t index,
			    struct cpu_memory *const *variables);
void cpu_outline_destroy(struct ptx_program *program);

/* The attributes that an application can set. */
struct cpu_tuning {
	int values[CU_FUNC_ATTRIBUTE_MAX];
	bool is_set[CU_FUNC_ATTRIBUTE_MAX];
};

struct cpu_library {
	struct cpu_object object;
	struct cpu_image *image;
	struct cpu_kernel **kernels; /* each made when first asked for */
	struct cpu_memory **managed; /* per variable; all contexts share these */
	struct cpu_list modules;     /* one per context that has used it */
};

struct cpu_kernel {
	struct cpu_object object;
	struct cpu_library *library;
	const struct ptx_kernel *code;
	struct cpu_tuning tuning[]; /* per device */
};

struct cpu_module {
	struct cpu_object object;
	struct cpu_image *image;
	struct cpu_library *library; /* may be NULL */
	struct ptx_instance *instance;
	struct cpu_memory **variables;
	struct cpu_function **functions; /* each made when first asked for */
	struct cpu_object **references;	 /* likewise, by variable */
};

struct cpu_function {
	struct cpu_object object;
	struct cpu_module *module;
	const struct ptx_kernel *code;
	struct cpu_tuning tuning; /* overrides that of its library's kernel */
	bool loaded;		  /* it has been asked for by name, described or used */
};

extern const struct cpu_class cpu_function_class, cpu_kernel_class;

/* @context may be NULL for a managed variable. */
CUresult cpu_variable_allocate(struct cpu_memory **memory, const struct ptx_variable *variable,
			       struct cpu_context *context);
CUresult cpu_module_create(struct cpu_module **result, struct cpu_context *context,
			   struct cpu_image *image, struct cpu_library *library);
struct cpu_function *cpu_module_function(struct cpu_module *module, size_t index);
/* NULL when out of memory. A variable that is NULL has the address 0. */
struct ptx_instance *cpu_instance_create(const struct cpu_image *image,
					 struct cpu_memory *const *variables);
CUresult cpu_module_global(const struct cpu_module *module, const char *name, CUdeviceptr *address,
			   size_t *size);
/* Loads the kernel's library into @context, unless it is there. */
CUresult cpu_kernel_function(struct cpu_function **function, const struct cpu_kernel *kernel,
			     struct cpu_context *context);
/* @handle is a function, or a kernel to be run in @context. */
CUresult cpu_function_get(struct cpu_function **function, CUfunction handle,
			  struct cpu_context *context);
int cpu_function_attribute(const struct cpu_function *function, CUfunction_attribute attribute);
int cpu_resident_blocks(const struct cpu_function *function, size_t threads, size_t dynamic_shared);

struct cpu_launch {
	struct cpu_work work;
	const struct cpu_module *module;
	const struct ptx_kernel *code;
	CUlaunchAttributeValue attributes[CPU_ATTRIBUTE_COUNT];
	char *arguments;  /* packed */
	void *pointers[]; /* to each of them */
};

/* @attributes is indexed by id, and may be NULL. */
CUresult cpu_launch_work(struct cpu_work **work, const CUDA_KERNEL_NODE_PARAMS_v3 *params,
			 const CUlaunchAttributeValue *attributes);
bool cpu_is_launch_attribute(CUlaunchAttributeID id);
CUresult cpu_launch_run(struct cpu_work *work, struct cpu_context *context);

#endif
