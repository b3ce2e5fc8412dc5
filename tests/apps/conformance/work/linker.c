// SPDX-License-Identifier: MIT
#include "tests/apps/conformance/conformance.h"
#include "tests/apps/conformance/linker.h"

const char caller_ptx[] =
	".version 7.0\n.target sm_75\n.address_size 64\n"
	".extern .func (.param .b32 result) answer();\n"
	".visible .entry ask(.param .u64 out) {\n"
	"	.reg .u64 %p; .reg .b32 %r;\n"
	"	{ .param .b32 got; call.uni (got), answer, (); ld.param.b32 %r, [got]; }\n"
	"	ld.param.u64 %p, [out]; st.u32 [%p], %r; ret;\n"
	"}\n";

const char callee_ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
			  ".visible .func (.param .b32 result) answer() {\n"
			  "	.reg .b32 %r; mov.b32 %r, 42; st.param.b32 [result], %r; ret;\n"
			  "}\n";

char *file_with(const char *text)
{
	FILE *file = tmpfile();
	char *path;

	EXPECT(file && fputs(text, file) >= 0 && !fflush(file));
	EXPECT(asprintf(&path, "/proc/self/fd/%d", fileno(file)) > 0);
	return path;
}

void expect_linked(CUlinkState link)
{
	CUdeviceptr word = new_word(0);
	CUfunction function;
	CUmodule module;
	void *image, *copy;
	size_t size;

	OK(cuLinkComplete(link, &image, &size));
	copy = memcpy(host_alloc(PAGEABLE, size), image, size);
	OK(cuLinkDestroy(link));
	OK(cuModuleLoadData(&module, copy));
	OK(cuModuleGetFunction(&function, module, "ask"));
	OK(launch_one(function, NULL, (void *[]){ &word }));
	EXPECT_EQ(read_word(word, NULL), 42);
}

static CUresult add(CUlinkState link, const char *ptx)
{
	return cuLinkAddData(link, CU_JIT_INPUT_PTX, (void *)ptx, strlen(ptx) + 1, "unit", 0, NULL,
			     NULL);
}

CASE(linker, joins_text_and_a_file, 0)
{
	char *path = file_with(callee_ptx);
	CUlinkState link;

	open_device(0);
	OK(cuLinkCreate(0, NULL, NULL, &link));
	OK(add(link, caller_ptx));
	OK(cuLinkAddFile(link, CU_JIT_INPUT_PTX, path, 0, NULL, NULL));
	free(path);
	expect_linked(link);
}

CASE(linker, its_log_names_an_undefined_symbol, 0)
{
	CUjit_option options[] = { CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES };
	char log[4096] = "";
	void *values[] = { log, (void *)sizeof(log) }, *image;
	CUlinkState link;
	size_t size;

	open_device(0);
	OK(cuLinkCreate(2, options, values, &link));
	OK(add(link, caller_ptx));
	EXPECT_ERROR(cuLinkComplete(link, &image, &size));
	EXPECT(strstr(log, "answer"));
	OK(cuLinkDestroy(link));
	expect_usable();
}

CASE(linker, bad_input_is_refused_and_the_link_goes_on, VGPU_ONLY)
{
	CUlinkState link;

	open_device(0);
	OK(cuLinkCreate(0, NULL, NULL, &link));
	EXPECT_RESULT(cuLinkAddFile(link, CU_JIT_INPUT_PTX, "/proc/self/absent.ptx", 0, NULL, NULL),
		      CUDA_ERROR_FILE_NOT_FOUND);
	EXPECT_RESULT(cuLinkAddData(link, 99, "text", 5, NULL, 0, NULL, NULL),
		      CUDA_ERROR_INVALID_VALUE);
	OK(add(link, caller_ptx));
	OK(add(link, callee_ptx));
	expect_linked(link);
	EXPECT_RESULT(cuLinkDestroy(link), CUDA_ERROR_INVALID_HANDLE);
}
