/* SPDX-License-Identifier: MIT */
/* Modules, libraries and their kernels. A load tells the client enough to look kernels up itself.
 */
#ifndef VGPU_CUDA_PROGRAM_H
#define VGPU_CUDA_PROGRAM_H

#include "context.h"
#include "image.h"
#include "jit.h"

/* The host tells the name. The rest is from the image, so no host decides how much is sent. */
struct signature {
	const char *name;
	struct parameter *parameters; /* NULL if the image does not declare the kernel */
	uint32_t parameter_count;
	struct packing packing;
	struct settings *_Atomic settings; /* for each device; NULL until there are any */
};

/* What a module or a library holds. A library's modules share its program. */
struct program {
	void *reply; /* what the names point into */
	uint32_t count;
	struct signature signatures[]; /* by name */
};

struct module {
	struct object object;
	struct program *program;
	struct function **functions; /* like the signatures; made when first asked for */
	struct library *library;     /* or NULL */
	LIST_ENTRY(module) siblings;
	bool has_variables;
};

struct library {
	struct object object;
	struct program *program;
	struct function **kernels;
	LIST_HEAD(, module) modules;
	_Atomic uint64_t hosts;	       /* a bit for each that has loaded it */
	struct library_source *source; /* while some have not */
	struct device *home;	       /* on the first */
	uint64_t asking;	       /* a bit for each host that a thread is asking about it */
	unsigned int waiters;	       /* for a turn to ask */
	bool has_variables;
};

/* A CUfunction, which has a module, or a CUkernel, which has a library. */
struct function {
	struct object object;
	struct signature *signature;
	struct module *module;
	struct library *library;
	_Atomic uint64_t hosts; /* a bit for each that knows a kernel's handle */
	bool loaded;		/* a function's host was told to load it */
	struct old_launch *old_launch;
	_Atomic uint64_t accepted; /* its last launch's hash, which the memo may have forgotten */
};

/*
 * Held for every change to these objects, but never while a host answers: a slow one must not hold
 * up the rest. A launch only looks, and does not take it.
 */
extern pthread_mutex_t loader;
/* Held to read a signature without the loader; freeing a program waits for it. */
extern pthread_rwlock_t signatures_in_use;

/* Loads a module or a library as @handle. @program may be NULL. */
CUresult program_load(const struct route *route, uint64_t handle, const struct image *image,
		      const struct jit *jit, struct program **program);
/* Destroys @functions, and frees @program unless it is NULL. */
void program_free(struct program *program, struct function **functions, uint32_t count);
CUresult program_find(const struct program *program, const char *name, uint32_t *index);

CUresult module_find(struct route *route, CUmodule handle, struct module **module);
CUresult library_find(CUlibrary handle, struct library **library);
/* Loads it on the route's host, unless that has it. */
CUresult library_send(const struct route *route, struct library *library);
/* Forgets the variables of a module or a library. */
void variables_drop(uint64_t owner);

/* These need the loader. The last drops it for a while. */
struct module *module_create(struct context *context);
void module_destroy(struct module *module);
CUresult module_function(struct module *module, uint32_t index, bool loads, CUfunction *function);
CUresult library_module(const struct route *route, struct library *library, struct module **module);

/* Forgets the modules of a context that is closed. */
void modules_drop(const struct context *context);

/* A function or a kernel, or NULL. */
struct function *function_find(const void *handle);

#endif
