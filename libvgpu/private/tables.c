// SPDX-License-Identifier: MIT
/*
 * A table is an array of words: its size in bytes, then functions. The names of tables and
 * slots are ours. A slot that nobody has been seen to call holds unknown(), never NULL.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/util.h"
#include "private/private.h"
#include "private/proof.h"
#include "private/storage.h"

static const void *runtime_table[13];
static const void *tools_table[7];
static const void *thread_table[4];
static const void *context_table[4];
static const void *proof_table[3];
static const void *identity_table[100];
static const void *module_table[8];
static const void *gemm_table[17];
static const void *log_table[3];
static const void *profiler_table[256];
/* The only one with no size. */
static const void *const storage_table[] = { vgpu_storage_put, vgpu_storage_remove,
					     vgpu_storage_get };

static CUresult decline(void)
{
	return CUDA_ERROR_NOT_SUPPORTED;
}

static void report_lack(const char *who, const char *what)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&said))
		vgpu_log(
			"%s wants a private %s of NVIDIA's driver that vgpu lacks; if it fails, use one built for CUDA 11.7 to 13.4",
			who, what);
}

static CUresult unknown(void)
{
	Dl_info caller = {};

	dladdr(__builtin_return_address(0), &caller);
	report_lack(caller.dli_fname ?: "a library", "function");
	return CUDA_ERROR_NOT_SUPPORTED;
}

static void report_profiler(void)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&said))
		vgpu_log(
			"CUPTI is not supported, so a profile will show no GPU activity; VGPU_TRACE=1 records a timeline of the calls");
}

/* Runtimes before 12.0 load their code through these. What follows it has only been seen as 0. */
static CUresult load_wrapper(CUmodule *module, const void *wrapper)
{
	return cuModuleLoadData(module, wrapper);
}

static CUresult load_wrapper_with(CUmodule *module, const void *wrapper, void *options,
				  void *values, unsigned int count)
{
	return count ? unknown() : cuModuleLoadData(module, wrapper);
}

static CUresult load_fatbin_with(const void *fatbin, CUmodule *module, void *options, void *values,
				 unsigned int count)
{
	return load_wrapper_with(module, fatbin, options, values, count);
}

static CUresult nothing_to_do(void)
{
	return CUDA_SUCCESS;
}

/* The runtime reads these two arrays on its calls; all zeros means that no tool listens. */
static void get_call_switches(uint32_t **switches, size_t *count)
{
	static uint32_t off[1024];

	*switches = off;
	*count = ARRAY_SIZE(off);
}

static void get_domain_switches(uint32_t **switches, size_t *count)
{
	static uint32_t off[14];

	*switches = off;
	*count = ARRAY_SIZE(off);
}

/* Kind 0 is an ordinary context. Kind 1 would be a green one, with a parent. */
static CUresult get_context_kind(CUcontext context, int *kind, void **parent)
{
	*kind = 0;
	return CUDA_SUCCESS;
}

static CUresult describe_device(struct vgpu_proof_device *facts, int ordinal)
{
	const struct {
		CUdevice_attribute id;
		int *value;
	} attributes[] = {
		{ CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, &facts->pci_domain },
		{ CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, &facts->pci_bus },
		{ CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, &facts->pci_device },
	};
	CUdevice device;
	CUresult result = cuDeviceGet(&device, ordinal) ?: cuDeviceGetUuid(&facts->uuid, device);

	for (size_t i = 0; i < ARRAY_SIZE(attributes) && !result; i++)
		result = cuDeviceGetAttribute(attributes[i].value, attributes[i].id, device);
	return result;
}

/* Asked three times, with the runtime's version plus 0, 1 and 2. Two answers are constant. */
static CUresult prove(uint32_t version, uint64_t time, uint8_t proof[VGPU_PROOF_SIZE])
{
	static const uint64_t constant[2][2] = { { 0x3341181c03cb675c, 0x8ed383aa1f4cd1e8 },
						 { 0x1841181c03cb675c, 0x8ed383aa1f4cd1e8 } };
	struct vgpu_proof_message *message;
	CUresult result;
	int count;

	if (version % 10 < ARRAY_SIZE(constant)) {
		memcpy(proof, constant[version % 10], VGPU_PROOF_SIZE);
		return CUDA_SUCCESS;
	}
	result = cuDeviceGetCount(&count);
	if (result)
		return result;
	message = malloc(sizeof(*message) + count * sizeof(message->devices[0]));
	if (!message)
		return CUDA_ERROR_OUT_OF_MEMORY;

	*message = (struct vgpu_proof_message){
		.runtime_version = version,
		.process = getpid(),
		.thread = (uint32_t)pthread_self(),
		.runtime_table = (uintptr_t)runtime_table,
		.proof_table = (uintptr_t)proof_table,
		.proof_function = (uintptr_t)prove,
		.time = time,
	};
	result = cuDriverGetVersion(&message->driver_version);
	for (int i = 0; i < count && !result; i++)
		result = describe_device(&message->devices[i], i);
	if (!result)
		vgpu_proof_compute(message, count, proof);
	free(message);
	return result;
}

/* A stream's token is a handle that means the same stream to every entry point. */
static CUresult get_stream_token(CUcontext context, CUstream stream, CUstream *token,
				 bool per_thread)
{
	if (!stream)
		stream = per_thread ? CU_STREAM_PER_THREAD : CU_STREAM_LEGACY;
	*token = stream;
	return CUDA_SUCCESS;
}

static CUresult get_token_id(CUcontext context, CUstream token, unsigned long long *id)
{
	return cuStreamGetId(token, id);
}

/* Returns the number of kernels visited, not a status. */
static unsigned int visit_kernels(CUcontext context, CUmodule module,
				  void (*visit)(void *user, CUfunction function, void *extra),
				  void *user)
{
	CUfunction *functions;
	unsigned int count;

	if (cuModuleGetFunctionCount(&count, module) || !count)
		return 0;
	functions = calloc(count, sizeof(CUfunction));
	if (!functions || cuModuleEnumerateFunctions(functions, count, module))
		count = 0;
	for (unsigned int i = 0; i < count; i++)
		visit(user, functions[i], NULL);
	free(functions);
	return count;
}

/*
 * A runtime explains here each error that it finds by itself. One that finds the driver too old may
 * have looked nothing up, so this does it for it: a refused lookup names the host.
 */
static CUresult log_error(const char *origin, int level, const char *format, va_list values)
{
	void *function;

	if (!strcmp(format, "Insufficient driver: %d < %d")) {
		int first = va_arg(values, int), second = va_arg(values, int);

		cuGetProcAddress("cuInit", &function, MAX(first, second), 0, NULL);
	}
	return CUDA_SUCCESS;
}

#define PROFILER_ID "\x7c\xb6\x3f\x9b\x9c\xa4\x8e\x42\xa4\x84\xbe\xb6\x6e\x6a\xed\x7f"
#define NEWER_PROFILER_ID "\x2c\x8e\x0a\xd8\x07\x10\xab\x4e\x90\xdd\x54\x71\x9f\xe5\xf7\x4b"

static const struct table {
	const char *id;
	const void **words;
	size_t size;
} tables[] = {
#define TABLE(id, words)                                                                           \
	{                                                                                          \
		id, words, sizeof(words)                                                           \
	}
	/* Every runtime needs these six. */
	TABLE("\x6b\xd5\xfb\x6c\x5b\xf4\xe7\x4a\x89\x87\xd9\x39\x12\xfd\x9d\xf9", runtime_table),
	TABLE("\xa0\x94\x79\x8c\x2e\x74\x2e\x74\x93\xf2\x08\x00\x20\x0c\x0a\x66", tools_table),
	TABLE("\x42\xd8\x5a\x81\x23\xf6\xcb\x47\x82\x98\xf6\xe7\x8a\x3a\xec\xdc", thread_table),
	{ "\xc6\x93\x33\x6e\x11\x21\xdf\x11\xa8\xc3\x68\xf3\x55\xd8\x95\x93",
	  (const void **)storage_table, 0 },
	TABLE("\x26\x3e\x88\x60\x7c\xd2\x61\x43\x92\xf6\xbb\xd5\x00\x6d\xfa\x7e", context_table),
	TABLE("\xd4\x08\x20\x55\xbd\xe6\x70\x4b\x8d\x34\xba\x12\x3c\x66\xe1\xf2", proof_table),
	/* cuBLAS and cuFFT. */
	TABLE("\x21\x31\x8c\x60\x97\x14\x32\x48\x8c\xa6\x41\xff\x73\x24\xc8\xf2", identity_table),
	/* cuFFT. */
	TABLE("\x6e\x16\x3f\xbe\xb9\x58\x44\x4d\x83\x5c\xe1\x82\xaf\xf1\x99\x1e", module_table),
	/* cuBLASLt on sm_90 crashes without the table, but accepts an error from its slots. */
	TABLE("\x17\x34\xdc\x26\x80\x0d\x47\x45\x87\x26\xc0\xf1\xe7\xdd\x8b\xca", gemm_table),
	/* Runtimes from 12.9 on ask for it before cuInit. */
	TABLE("\xf8\xcf\xf9\x51\x21\x46\x8b\x4e\xb9\xe2\xfb\x46\x9e\x7c\x0d\xd9", log_table),
	/* CUPTI 13.2 recurses without end if refused it. Given it empty, each gives up cleanly. */
	{ PROFILER_ID, profiler_table, 0 },
	/* Refused, and known to do no harm: two of CUPTI's, and NVRTC's. */
	{ .id = NEWER_PROFILER_ID },
	{ .id = "\xd7\xbd\x8a\xf8\xe7\xac\xca\x4a\xbd\xbc\xfb\x1f\x1b\x3f\xcf\x33" },
	{ .id = "\xda\x91\x51\xd3\x3a\xe6\xcc\x41\xa5\xc0\x4f\x26\xd5\x33\xe3\x28" },
#undef TABLE
};

static void fill_tables(void)
{
	for (const struct table *table = tables; table < tables + ARRAY_SIZE(tables); table++)
		for (size_t i = 0; i < table->size / sizeof(void *); i++)
			table->words[i] = i ? (void *)unknown : (void *)table->size;

	/* Older CUPTIs call into it whatever its size. */
	for (size_t i = 0; i < ARRAY_SIZE(profiler_table); i++)
		profiler_table[i] = i ? (void *)decline : (void *)sizeof(void *);

	runtime_table[1] = load_wrapper;
	runtime_table[2] = vgpu_driver_primary_context;
	runtime_table[6] = load_wrapper_with;
	runtime_table[7] = nothing_to_do;
	runtime_table[8] = load_fatbin_with;
	runtime_table[12] = nothing_to_do;
	tools_table[2] = get_call_switches;
	tools_table[6] = get_domain_switches;
	thread_table[2] = cuCtxGetCurrent;
	context_table[2] = get_context_kind;
	context_table[3] = nothing_to_do;
	proof_table[1] = prove;
	identity_table[4] = cuCtxGetId;
	identity_table[39] = get_token_id;
	identity_table[51] = get_stream_token;
	module_table[7] = visit_kernels;
	gemm_table[4] = decline;
	log_table[1] = log_error;
	log_table[2] = decline; /* Warp's runtime, 13.4, calls it and goes on */
}

CUresult vgpu_private_get_table(const void **table, const CUuuid *id)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	if (!table || !id)
		return CUDA_ERROR_INVALID_VALUE;
	pthread_once(&once, fill_tables);
	if (!memcmp(id, PROFILER_ID, sizeof(*id)) || !memcmp(id, NEWER_PROFILER_ID, sizeof(*id)))
		report_profiler();
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		if (!memcmp(tables[i].id, id, sizeof(*id))) {
			*table = tables[i].words;
			return *table ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
		}
	}
	report_lack("a library", "table");
	*table = NULL;
	return CUDA_ERROR_INVALID_VALUE;
}
