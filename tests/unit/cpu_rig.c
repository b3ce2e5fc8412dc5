// SPDX-License-Identifier: MIT
#include <unistd.h>

#include "cpu_rig.h"

#define KERNEL(name, body)                                                                         \
	".entry " #name "(.param .u64 address, .param .u64 value) {\n"                             \
	".reg .u64 %a, %v; .reg .u32 %r<4>;\n"                                                     \
	"ld.param.u64 %a, [address]; ld.param.u64 %v, [value];\n" body "ret; }\n"

/* clang-format off */
const char rig_ptx[] = PTX_HEADER
	".extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);\n"
	".extern .func (.param .b64 result) malloc(.param .b64 size);\n"
	".global .align 4 .u32 seven = 7;\n"
	".global .attribute(.managed) .align 4 .u32 nine = 9;\n"
	KERNEL(append,
		"ld.global.u32 %r0, [%a]; cvt.u32.u64 %r1, %v;\n"
		"mad.lo.u32 %r0, %r0, 10, %r1; st.global.u32 [%a], %r0;\n")
	KERNEL(count_down,
		"ld.global.u32 %r0, [%a]; sub.u32 %r0, %r0, 1; st.global.u32 [%a], %r0;\n"
		"{ .param .b64 p0; .param .b32 p1; st.param.b64 [p0], %v; st.param.b32 [p1], %r0;\n"
		"call cudaGraphSetConditional, (p0, p1); }\n")
	KERNEL(fetch,
		"ld.global.u32 %r0, [%a]; tex.1d.v4.u32.s32 {%r0, %r1, %r2, %r3}, [%v, {%r0}];\n"
		"st.global.u32 [%a], %r0;\n")
	KERNEL(store,
		"ld.global.u32 %r0, [%a]; mov.u32 %r1, 0; sust.b.1d.b32.trap [%v, {%r1}], {%r0};\n")
	KERNEL(allocate,
		"{ .param .b64 p0; .param .b64 p1; st.param.b64 [p0], %v;\n"
		"call (p1), malloc, (p0); ld.param.b64 %v, [p1]; }\n"
		"st.global.u64 [%a], %v;\n");
/* clang-format on */

CUcontext rig_context;
CUmodule rig_module;
CUstream rig_stream;

static _Atomic uint32_t *gates[64];
static size_t gate_count;

int rig_set_up(void **state)
{
	setenv("VGPU_CPU_DEVICES", "2", 1);
	OK(cuInit(0));
	OK(cuCtxCreate(&rig_context, NULL, 0, 0));
	OK(cuModuleLoadData(&rig_module, rig_ptx));
	rig_stream = rig_new_stream(CU_STREAM_NON_BLOCKING);
	return 0;
}

int rig_tear_down(void **state)
{
	while (gate_count)
		*gates[--gate_count] = 1;
	OK(cuCtxDestroy(rig_context));
	return 0;
}

CUfunction rig_function(const char *name)
{
	CUfunction function;

	OK(cuModuleGetFunction(&function, rig_module, name));
	return function;
}

CUresult rig_launch(const char *name, CUstream stream, CUdeviceptr address, uint64_t value)
{
	void *arguments[] = { &address, &value };

	return cuLaunchKernel(rig_function(name), 1, 1, 1, 1, 1, 1, 0, stream, arguments, NULL);
}

CUstream rig_new_stream(unsigned int flags)
{
	CUstream stream;

	OK(cuStreamCreate(&stream, flags));
	return stream;
}

CUevent rig_new_event(void)
{
	CUevent event;

	OK(cuEventCreate(&event, 0));
	return event;
}

CUdeviceptr rig_new_word(void)
{
	CUdeviceptr address;

	OK(cuMemAlloc(&address, sizeof(uint64_t)));
	return address;
}

_Atomic uint32_t *rig_new_pinned_word(void)
{
	void *word;

	OK(cuMemAllocHost(&word, sizeof(uint64_t)));
	return word;
}

uint32_t rig_read(CUdeviceptr address)
{
	uint32_t value;

	OK(cuCtxSynchronize());
	OK(cuMemcpyDtoH(&value, address, sizeof(value)));
	return value;
}

_Atomic uint32_t *rig_hold(CUstream stream)
{
	_Atomic uint32_t *gate = rig_new_pinned_word();

	gates[gate_count++] = gate;
	OK(cuStreamWaitValue32(stream, (uintptr_t)gate, 1, CU_STREAM_WAIT_VALUE_EQ));
	return gate;
}

void rig_settle(void)
{
	usleep(30000);
}

void rig_await(const _Atomic uint32_t *word, uint32_t value)
{
	for (int i = 0; i < 60000 && *word != value; i++)
		usleep(1000);
	assert_int_equal(*word, value);
}

void rig_count(void *word)
{
	++*(_Atomic uint32_t *)word;
}
