// SPDX-License-Identifier: MIT
/* How a program finds the driver's functions, and what merely loading the driver does. */
#include <cudaTypedefs.h>
#include <signal.h>
#include <sys/mman.h>

#include "conformance.h"

static void *look_up(const char *name, int version, cuuint64_t flags)
{
	CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
	void *function = NULL;

	trying("%s at version %d", name, version);
	OK(cuGetProcAddress(name, &function, version, flags, &status));
	EXPECT_EQ(status, CU_GET_PROC_ADDRESS_SUCCESS);
	EXPECT(function);
	return function;
}

#define LOOK_UP(name, version) ((PFN_##name##_v##version)look_up(#name, version, 0))

CASE(loading, unknown_export_table_is_an_error, 0)
{
	const void *table = NULL;
	CUuuid id;

	open_device(0);
	randomize(&id, sizeof(id), 1);
	EXPECT_ERROR(cuGetExportTable(&table, &id));
	EXPECT(!table);
	expect_usable();
}

CASE(loading, version_13000_takes_a_context, CUDA_13)
{
	CUdevice device = -1;

	open_device(0);
	OK(LOOK_UP(cuCtxGetDevice, 2000)(&device));
	EXPECT_EQ(device, 0);
	OK(LOOK_UP(cuCtxSynchronize, 2000)());

	OK(cuCtxSetCurrent(NULL));
	EXPECT_RESULT(LOOK_UP(cuCtxGetDevice, 2000)(&device), CUDA_ERROR_INVALID_CONTEXT);
	EXPECT_RESULT(LOOK_UP(cuCtxSynchronize, 2000)(), CUDA_ERROR_INVALID_CONTEXT);
	device = -1;
	OK(LOOK_UP(cuCtxGetDevice, 13000)(&device, gpu.context));
	EXPECT_EQ(device, 0);
	OK(LOOK_UP(cuCtxSynchronize, 13000)(gpu.context));
}

CASE(loading, newest_variant_not_above_the_version, CUDA_13)
{
	EXPECT(look_up("cuCtxGetDevice", 12090, 0) == look_up("cuCtxGetDevice", 2000, 0));
	EXPECT(look_up("cuCtxGetDevice", 12090, 0) != look_up("cuCtxGetDevice", 13000, 0));
	EXPECT(look_up("cuMemAlloc", 13000, 0) == look_up("cuMemAlloc", 3020, 0));
}

static void expect_new_context(CUcontext context)
{
	unsigned int flags;
	CUcontext current;

	OK(cuCtxGetCurrent(&current));
	EXPECT(current == context);
	OK(cuCtxGetFlags(&flags));
	EXPECT_EQ(flags & CU_CTX_SCHED_MASK, CU_CTX_SCHED_YIELD);
	OK(cuCtxDestroy(context));
}

CASE(loading, each_variant_has_its_own_signature, CUDA_13)
{
	CUcontext context;

	OK(cuInit(0));
	OK(LOOK_UP(cuCtxCreate, 3020)(&context, CU_CTX_SCHED_YIELD, 0));
	expect_new_context(context);
	OK(LOOK_UP(cuCtxCreate, 11040)(&context, NULL, 0, CU_CTX_SCHED_YIELD, 0));
	expect_new_context(context);
	OK(LOOK_UP(cuCtxCreate, 12050)(&context, NULL, CU_CTX_SCHED_YIELD, 0));
	expect_new_context(context);
}

CASE(loading, flags_choose_the_default_stream, 0)
{
	const cuuint64_t per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
	const cuuint64_t legacy = CU_GET_PROC_ADDRESS_LEGACY_STREAM;

	EXPECT(look_up("cuStreamQuery", 12000, per_thread) !=
	       look_up("cuStreamQuery", 12000, legacy));
	EXPECT(look_up("cuStreamQuery", 12000, 0) == look_up("cuStreamQuery", 12000, legacy));
	EXPECT(look_up("cuMemAlloc", 12000, per_thread) == look_up("cuMemAlloc", 12000, legacy));
}

static void expect_absent(const char *name, int version, CUdriverProcAddressQueryResult reason)
{
	CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
	void *function = &status;

	trying("%s at version %d", name, version);
	OK(cuGetProcAddress(name, &function, version, 0, &status));
	EXPECT(!function);
	EXPECT_EQ(status, reason);
}

CASE(loading, unknown_name_yields_null, 0)
{
	expect_absent("cuNoSuchFunction", 12000, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
	expect_absent("cuMemAllocAsync", 11000, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

CASE(loading, a_major_version_beyond_the_drivers_is_refused, 0)
{
	void *function;
	int version;

	OK(cuDriverGetVersion(&version));
	look_up("cuInit", version, 0);
	EXPECT_RESULT(cuGetProcAddress("cuInit", &function, 99000, 0, NULL),
		      CUDA_ERROR_INVALID_VALUE);
}

CASE(loading, unimplemented_call_is_refused_and_logged_once, VGPU_ONLY)
{
	static const char name[] = "cuGraphicsUnregisterResource";
	int log = memfd_create("log", MFD_CLOEXEC);
	char text[4096] = "";
	const char *mention;

	open_device(0);
	EXPECT(dup2(log, STDERR_FILENO) == STDERR_FILENO);
	for (int i = 0; i < 3; i++)
		EXPECT_RESULT(cuGraphicsUnregisterResource(NULL), CUDA_ERROR_NOT_SUPPORTED);
	EXPECT(pread(log, text, sizeof(text) - 1, 0) > 0);
	mention = strstr(text, name);
	EXPECT(mention);
	EXPECT(!strstr(mention + 1, name));
	expect_usable();
}

static bool any(int fd)
{
	return true;
}

CASE(loading, no_connection_before_init, VGPU_ONLY)
{
	int descriptors = count_descriptors(any);
	struct usage usage;
	int count;

	look_up("cuInit", 12040, 0);
	EXPECT_ERROR(cuDeviceGetCount(&count));
	EXPECT_EQ(count_descriptors(any), descriptors);
	EXPECT(!client_usage(getpid(), &usage));

	OK(cuInit(0));
	EXPECT(count_descriptors(any) > descriptors);
	EVENTUALLY(client_usage(getpid(), &usage));
}

/* Only the hosts know the version. */
CASE(loading, init_keeps_the_links_that_the_version_took, VGPU_ONLY)
{
	int version, count;
	struct usage usage;

	OK(cuDriverGetVersion(&version));
	EXPECT_RESULT(cuDeviceGetCount(&count), CUDA_ERROR_NOT_INITIALIZED);
	EVENTUALLY(client_usage(getpid(), &usage));
	EXPECT_EQ(usage.round_trips, 0);

	setenv("VGPU_DEVICES", "not a list of GPUs", true);
	open_device(0);
	expect_usable();
}

CASE(loading, no_local_driver_is_opened, VGPU_ONLY)
{
	static const char *const marks[] = { "/dev/nvidia", "libnvidia-", "libcuda.so.",
					     "libvgpu-cpu" };
	char line[PATH_MAX + 128];
	int own = 0;
	FILE *maps;

	open_device(0);
	expect_usable();
	maps = fopen("/proc/self/maps", "re");
	EXPECT(maps);
	while (fgets(line, sizeof(line), maps)) {
		if (strstr(line, "/vgpu/libcuda.so.1\n")) {
			own++;
			continue;
		}
		for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
			if (strstr(line, marks[i]))
				fail("the client has mapped %s", line);
	}
	fclose(maps);
	EXPECT(own > 0);
}

static void CUDA_CB do_nothing(void *unused)
{
}

static bool is_caught_by_a_sanitizer(int number)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
	return number == SIGSEGV || number == SIGBUS || number == SIGFPE;
#else
	return false;
#endif
}

CASE(loading, signals_are_left_alone, VGPU_ONLY)
{
	struct sigaction before[NSIG] = {}, after;
	sigset_t mask_before, mask_after;

	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &before[number]);
	pthread_sigmask(SIG_SETMASK, NULL, &mask_before);

	open_device(0);
	OK(cuMemcpyHtoDAsync(device_alloc(MIB), host_alloc(PINNED, MIB), MIB, NULL));
	OK(cuLaunchHostFunc(NULL, do_nothing, NULL));
	expect_usable();

	pthread_sigmask(SIG_SETMASK, NULL, &mask_after);
	for (int number = 1; number < NSIG; number++) {
		if (sigaction(number, NULL, &after))
			continue;
		trying("signal %d", number);
		EXPECT(after.sa_handler == before[number].sa_handler);
		EXPECT(after.sa_handler == SIG_DFL || after.sa_handler == SIG_IGN ||
		       is_caught_by_a_sanitizer(number));
		EXPECT_EQ(sigismember(&mask_after, number), sigismember(&mask_before, number));
	}
}
