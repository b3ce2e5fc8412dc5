// SPDX-License-Identifier: MIT
/* Every form of image, through the module calls and the library calls. */
#include <dlfcn.h>
#include <sys/mman.h>

#include "tests/apps/conformance/conformance.h"
#include "tests/apps/conformance/kernels.h"

static void expect_mix(CUfunction function)
{
	CUdeviceptr word = new_word(3);
	uint32_t value = 4;
	void *arguments[] = { &word, &value };

	OK(launch_one(function, NULL, arguments));
	EXPECT_EQ(read_word(word, NULL), mixed(3, 4));
}

static void expect_primes(CUdeviceptr address, size_t size)
{
	static const uint32_t expected[] = { 2, 3, 5, 7 };
	uint32_t primes[ARRAY_SIZE(expected)];

	EXPECT_EQ(size, sizeof(primes));
	OK(cuMemcpyDtoH(primes, address, sizeof(primes)));
	EXPECT_BYTES(primes, expected, sizeof(primes));
}

static void use_module(CUmodule module)
{
	CUfunction function;
	CUdeviceptr address;
	size_t size;

	EXPECT_RESULT(cuModuleGetFunction(&function, module, "absent"), CUDA_ERROR_NOT_FOUND);
	OK(cuModuleGetFunction(&function, module, "mix"));
	expect_mix(function);
	EXPECT_RESULT(cuModuleGetGlobal(&address, &size, module, "absent"), CUDA_ERROR_NOT_FOUND);
	OK(cuModuleGetGlobal(&address, &size, module, "primes"));
	expect_primes(address, size);
	OK(cuModuleUnload(module));
}

static void use_library(CUlibrary library)
{
	CUfunction function;
	CUdeviceptr address;
	CUkernel found;
	size_t size;

	EXPECT_RESULT(cuLibraryGetKernel(&found, library, "absent"), CUDA_ERROR_NOT_FOUND);
	OK(cuLibraryGetKernel(&found, library, "mix"));
	expect_mix((CUfunction)found);
	OK(cuKernelGetFunction(&function, found));
	expect_mix(function);
	OK(cuLibraryGetGlobal(&address, &size, library, "primes"));
	expect_primes(address, size);
	OK(cuLibraryUnload(library));
}

static void use_image(const void *image)
{
	CUlibrary library;
	CUmodule module;

	OK(cuModuleLoadData(&module, image));
	use_module(module);
	OK(cuLibraryLoadData(&library, image, NULL, NULL, 0, NULL, NULL, 0));
	use_library(library);
}

CASE(module, ptx, 0)
{
	open_device(0);
	use_image(image_ptx);
}

static void *load_library(void *library)
{
	OK(cuLibraryLoadData(library, image_plain, NULL, NULL, 0, NULL, NULL, 0));
	return NULL;
}

/* As the runtime loads one that has managed variables. */
CASE(module, library_needs_no_context, 0)
{
	CUlibrary before_any, on_another_thread;
	unsigned int flags;
	int active;

	OK(cuInit(0));
	load_library(&before_any);
	OK(cuDevicePrimaryCtxGetState(0, &flags, &active));
	EXPECT(!active);
	open_device(0);
	join_thread(start_thread(load_library, &on_another_thread));
	use_library(before_any);
	use_library(on_another_thread);
}

CASE(module, loading_a_library_keeps_no_context_alive, 0)
{
	CUlibrary library;
	size_t stack;

	OK(cuInit(0));
	load_library(&library);
	open_device(0);
	OK(cuCtxSetLimit(CU_LIMIT_STACK_SIZE, 8 * KIB));
	OK(cuDevicePrimaryCtxReset(0));
	open_device(0);
	OK(cuCtxGetLimit(&stack, CU_LIMIT_STACK_SIZE));
	EXPECT(stack != 8 * KIB);
	use_library(library);
}

CASE(module, fatbin, 0)
{
	open_device(0);
	trying("no compression");
	use_image(image_plain);
	trying("zstd");
	use_image(image_zstd);
	trying("LZ4");
	use_image(image_lz4);
}

static void *map_file(const char *path)
{
	FILE *file = fopen(path, "re");
	void *bytes;

	EXPECT(file);
	EXPECT(!fseek(file, 0, SEEK_END));
	bytes = mmap(NULL, ftell(file), PROT_READ, MAP_PRIVATE, fileno(file), 0);
	EXPECT(bytes != MAP_FAILED);
	fclose(file);
	return bytes;
}

/* The CPU device runs no machine code, and must say so. */
CASE(module, cubin, 0)
{
	char name[256], file[64];
	CUmodule module;
	void *cubin;
	char *path;
	int major;

	open_device(0);
	OK(cuDeviceGetName(name, sizeof(name), 0));
	OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0));
	snprintf(file, sizeof(file), "conformance-files/sm_%d.cubin", major == 7 ? 75 : major * 10);
	trying("%s", file);
	path = beside_program(file);
	cubin = map_file(path);
	free(path);
	if (strstr(name, "CPU"))
		EXPECT_RESULT(cuModuleLoadData(&module, cubin), CUDA_ERROR_NO_BINARY_FOR_GPU);
	else
		use_image(cubin);
}

CASE(module, image_may_be_freed_after_the_load, 0)
{
	size_t size = strlen(image_ptx) + 1;
	char *image = memcpy(host_alloc(PAGEABLE, size), image_ptx, size);
	CUlibrary library;
	CUmodule module;

	open_device(0);
	OK(cuModuleLoadData(&module, image));
	OK(cuLibraryLoadData(&library, image, NULL, NULL, 0, NULL, NULL, 0));
	explicit_bzero(image, size);
	free(image);
	use_module(module);
	use_library(library);
}

/* The kernels come last, so an image that is cut short has none. */
CASE(module, above_256_mib, LARGE)
{
	size_t padding = 257 * MIB, size = strlen(image_ptx) + 1;
	char *image = host_alloc(PAGEABLE, padding + size);

	memset(image, ' ', padding);
	for (size_t at = 0; at < padding; at += KIB) {
		image[at] = image[at + 1] = '/';
		image[at + KIB - 1] = '\n';
	}
	memcpy(image + padding, image_ptx, size);
	open_device(0);
	use_image(image);
}

/* No other process can open this path. */
CASE(module, files_are_read_by_the_caller, 0)
{
	int file = memfd_create("kernels.ptx", MFD_CLOEXEC);
	CUlibrary library;
	CUmodule module;
	char path[64];

	EXPECT(dprintf(file, "%s", image_ptx) > 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	open_device(0);
	OK(cuModuleLoad(&module, path));
	use_module(module);
	OK(cuLibraryLoadFromFile(&library, path, NULL, NULL, 0, NULL, NULL, 0));
	use_library(library);
}

CASE(module, missing_file, 0)
{
	static const char path[] = "/proc/self/absent.ptx";
	CUlibrary library;
	CUmodule module;

	open_device(0);
	EXPECT_RESULT(cuModuleLoad(&module, path), CUDA_ERROR_FILE_NOT_FOUND);
	EXPECT_RESULT(cuLibraryLoadFromFile(&library, path, NULL, NULL, 0, NULL, NULL, 0),
		      CUDA_ERROR_FILE_NOT_FOUND);
	expect_usable();
}

CASE(module, bad_ptx_fills_the_callers_log, 0)
{
	static const char ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
				  ".visible .entry broken()\n{\n\tfrobnicate.u32;\n}\n";
	CUjit_option options[] = { CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES };
	char log[1024] = "";
	void *values[] = { log, as_pointer(sizeof(log)) };
	CUmodule module;

	open_device(0);
	EXPECT_RESULT(cuModuleLoadDataEx(&module, ptx, ARRAY_SIZE(options), options, values),
		      CUDA_ERROR_INVALID_PTX);
	EXPECT(values[0] == log);
	EXPECT(strstr(log, "frobnicate"));
	expect_usable();
}

/* They replace the options' values, and go through no pointer that was there. */
CASE(module, a_library_load_writes_its_outputs, 0)
{
	CUjit_option options[] = { CU_JIT_WALL_TIME, CU_JIT_INFO_LOG_BUFFER,
				   CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES };
	float milliseconds = -1;
	char log[4096];
	void *values[] = { NULL, memset(log, '#', sizeof(log)), as_pointer(sizeof(log)) };
	CUlibrary library;

	memcpy(&values[0], &milliseconds, sizeof(milliseconds));
	open_device(0);
	OK(cuLibraryLoadData(&library, image_ptx, options, values, ARRAY_SIZE(options), NULL, NULL,
			     0));
	use_library(library);
	memcpy(&milliseconds, &values[0], sizeof(milliseconds));
	EXPECT(milliseconds >= 0);
	EXPECT(values[1] == log && (uintptr_t)values[2] < sizeof(log));
}

CASE(module, newer_ptx_than_the_drivers_is_refused, 0)
{
	static const char ptx[] = "// .version 8.0\n/* a remark */ .version 99.0\n.target sm_75\n"
				  ".address_size 64\n.visible .entry idle()\n{\n\tret;\n}\n";
	CUmodule module;

	open_device(0);
	EXPECT_RESULT(cuModuleLoadData(&module, ptx), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
	expect_usable();
}

CASE(module, an_elements_address_may_be_taken, 0)
{
	static const char ptx[] = ".version 8.0\n.target sm_75\n.address_size 64\n"
				  ".global .u32 table[4] = { 2, 3, 5, 7 };\n"
				  ".visible .entry add(.param .u64 to)\n{\n"
				  "\t.reg .u64 %a;\n\t.reg .u32 %x, %y;\n"
				  "\tmov.u64 %a, table[0];\n\tld.global.u32 %x, [%a];\n"
				  "\tmov.u64 %a, table[3];\n\tld.global.u32 %y, [%a];\n"
				  "\tadd.u32 %x, %x, %y;\n"
				  "\tld.param.u64 %a, [to];\n\tst.u32 [%a], %x;\n\tret;\n}\n";
	CUfunction function;
	CUdeviceptr word;
	CUmodule module;

	open_device(0);
	word = new_word(0);
	OK(cuModuleLoadData(&module, ptx));
	OK(cuModuleGetFunction(&function, module, "add"));
	OK(launch_one(function, NULL, (void *[]){ &word }));
	EXPECT_EQ(read_word(word, NULL), 2 + 7);
}

/* The object has a runtime of its own, which comes and goes with it. */
CASE(module, from_a_dlopened_object, CUDA_13)
{
	char *path = beside_program("conformance-files/plugin.so");

	open_device(0);
	for (uint32_t round = 1; round <= 2; round++) {
		void *plugin = dlopen(path, RTLD_NOW);
		int (*square)(CUdeviceptr word);
		CUdeviceptr word = new_word(round + 1);

		EXPECT(plugin);
		square = dlsym(plugin, "plugin_square");
		EXPECT(square);
		OK(square(word));
		EXPECT_EQ(read_word(word, NULL), (round + 1) * (round + 1));
		EXPECT(!dlclose(plugin));
	}
	free(path);
	expect_usable();
}
