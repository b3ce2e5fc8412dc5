// SPDX-License-Identifier: MIT
/*
 * A little of everything, on two threads, for processes that are checked or short of something.
 *   cramped          on ordinary stacks
 *   cramped KIB      on stacks of that size, which is the default for the libraries' threads too
 *   cramped race     with a race between a callback and the program, for TSan to find
 */
#include <atomic>
#include <cstring>
#include <dlfcn.h>
#include <pthread.h>

#include "../app.cuh"

#define EXPECT(condition)                                                                          \
	((condition) ? void() : (fprintf(stderr, "%s is false\n", #condition), exit(EXIT_FAILURE)))

constexpr int COUNT = 1 << 18; /* so that its pages are watched for writes */

struct padded {
	char step;
	int *values;
};

struct huge {
	int steps[8000];
};

__global__ void add(padded to)
{
	to.values[threadIdx.x] += to.step;
}

__global__ void add_last(int *values, const __grid_constant__ huge from)
{
	values[threadIdx.x] += from.steps[7999];
}

static void double_first(void *values)
{
	*(int *)values *= 2;
}

/* Its padding is never written. */
static void launch_padded(int *values, char step, cudaStream_t stream)
{
	padded *to = (padded *)malloc(sizeof(*to));

	to->step = step;
	to->values = values;
	CHECK(cudaLaunchKernel((void *)add, 1, 32, (void **)&to, 0, stream));
	free(to);
}

static void launch_huge(int *values, int step, cudaStream_t stream)
{
	std::vector<huge> from(1);
	void *arguments[] = { &values, from.data() };

	from[0].steps[7999] = step;
	CHECK(cudaLaunchKernel((void *)add_last, 1, 32, arguments, 0, stream));
}

static void work_on(int *values, cudaStream_t stream)
{
	values[0] = 1;
	launch_padded(values, 2, stream);
	CHECK(cudaLaunchHostFunc(stream, double_first, values));
	launch_huge(values, 4, stream);
	CHECK(cudaStreamSynchronize(stream));
	EXPECT(values[0] == 10);
}

static void copy_in_graph(int *pinned, cudaStream_t stream)
{
	int *device = to_device(std::vector<int>(COUNT, 7));
	cudaGraphExec_t executable;
	cudaGraph_t graph;

	CHECK(cudaMemcpyAsync(pinned, device, COUNT * sizeof(int), cudaMemcpyDefault, stream));
	CHECK(cudaStreamSynchronize(stream));
	EXPECT(pinned[COUNT - 1] == 7);

	CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
	launch_padded(device, 1, stream);
	CHECK(cudaMemcpyAsync(pinned, device, sizeof(int), cudaMemcpyDefault, stream));
	CHECK(cudaStreamEndCapture(stream, &graph));
	CHECK(cudaGraphInstantiate(&executable, graph));
	CHECK(cudaGraphLaunch(executable, stream));
	CHECK(cudaStreamSynchronize(stream));
	EXPECT(pinned[0] == 8);
	CHECK(cudaGraphExecDestroy(executable));
	CHECK(cudaGraphDestroy(graph));
	CHECK(cudaFree(device));
}

static void dump_log()
{
	CHECK(cudaLogsDumpToFile(NULL, "/dev/null", 0));
}

static void ask_nvml()
{
	void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW), *device;
	unsigned long long memory[3] = {};

	EXPECT(nvml && !((int (*)())dlsym(nvml, "nvmlInit_v2"))());
	EXPECT(!((int (*)(int, void **))dlsym(nvml, "nvmlDeviceGetHandleByIndex_v2"))(0, &device));
	EXPECT(!((int (*)(void *, void *))dlsym(nvml, "nvmlDeviceGetMemoryInfo"))(device, memory));
	EXPECT(memory[0]);
	EXPECT(!((int (*)())dlsym(nvml, "nvmlShutdown"))());
}

static void *run(void *)
{
	std::vector<int> registered(COUNT);
	int *managed, *pinned, *mapped;
	cudaStream_t stream;

	CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
	CHECK(cudaMallocManaged(&managed, COUNT * sizeof(int), cudaMemAttachHost));
	CHECK(cudaStreamAttachMemAsync(stream, managed));
	CHECK(cudaMallocHost(&pinned, COUNT * sizeof(int)));
	CHECK(cudaHostRegister(registered.data(), COUNT * sizeof(int), cudaHostRegisterMapped));
	CHECK(cudaHostGetDevicePointer(&mapped, registered.data(), 0));
	CHECK(cudaStreamSynchronize(stream));

	for (int round = 0; round < 2; round++) {
		work_on(managed, stream);
		work_on(pinned, stream);
	}
	copy_in_graph(pinned, stream);
	launch_padded(mapped, 3, stream);
	CHECK(cudaStreamSynchronize(stream));
	EXPECT(registered[31] == 3);
	dump_log();
	ask_nvml();

	CHECK(cudaHostUnregister(registered.data()));
	CHECK(cudaFreeHost(pinned));
	CHECK(cudaFree(managed));
	CHECK(cudaStreamDestroy(stream));
	return NULL;
}

static int contested = 1;
static std::atomic<bool> touched;

static void touch(void *)
{
	contested++;
	touched.store(true, std::memory_order_relaxed);
}

static void race()
{
	CHECK(cudaLaunchHostFunc(0, touch, NULL));
	while (!touched.load(std::memory_order_relaxed))
		sched_yield();
	contested++;
	CHECK(cudaDeviceSynchronize());
}

int main(int argc, char **argv)
{
	pthread_attr_t attributes;
	pthread_t threads[2];

	if (argc > 1 && !strcmp(argv[1], "race")) {
		race();
	} else if (argc > 1) {
		pthread_attr_init(&attributes);
		EXPECT(!pthread_attr_setstacksize(&attributes, atoi(argv[1]) << 10));
		EXPECT(!pthread_setattr_default_np(&attributes));
	}
	for (pthread_t &thread : threads)
		EXPECT(!pthread_create(&thread, NULL, run, NULL));
	for (pthread_t thread : threads)
		pthread_join(thread, NULL);
	puts("cramped: ok");
}
