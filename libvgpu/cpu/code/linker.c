// SPDX-License-Identifier: MIT
/*
 * The linker joins PTX. What it calls a cubin is an ELF file whose one section holds the texts,
 * each with its NUL, so that whoever measures or stores a cubin can handle it.
 */
#include <elf.h>

#include "module.h"

#define SHT_LINKED_PTX (SHT_LOUSER + 0x767075)

/* The newest PTX that a driver of our version compiles: 9.0 for CUDA 13.0. */
#define PTX_MAJOR (cpu_cuda_version() / 1000 - 4U)
#define PTX_MINOR (cpu_cuda_version() % 1000 / 10U)

struct linked {
	Elf64_Ehdr header;
	Elf64_Shdr sections[2];
	char texts[];
};

struct link {
	struct cpu_object object;
	struct cpu_jit_log log;
	struct ptx_sources sources;
	struct linked *output;
};

static const Elf64_Ehdr linked_header = {
	.e_ident = { ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT },
	.e_type = ET_EXEC,
	.e_machine = EM_CUDA,
	.e_version = EV_CURRENT,
	.e_shoff = offsetof(struct linked, sections),
	.e_ehsize = sizeof(Elf64_Ehdr),
	.e_shentsize = sizeof(Elf64_Shdr),
	.e_shnum = 2,
};

static void free_link(void *object)
{
	struct link *link = object;

	ptx_sources_free(&link->sources);
	free(link->output);
}

static const struct cpu_class link_class = { .free = free_link };

/* The length of the texts in @bytes, or 0 if the linker did not make them. */
static size_t linked_length(const void *bytes, size_t size)
{
	struct linked head;

	if (size < sizeof(head) || strncmp(bytes, ELFMAG, SELFMAG) ||
	    memcmp(bytes, &linked_header, sizeof(linked_header)))
		return 0;
	memcpy(&head, bytes, sizeof(head));
	if (head.sections[1].sh_type != SHT_LINKED_PTX ||
	    head.sections[1].sh_offset != sizeof(head) ||
	    head.sections[1].sh_size > size - sizeof(head))
		return 0;
	return head.sections[1].sh_size;
}

/* Only comments and space come before the directive. The parser refuses a text without one. */
static CUresult check_version(const char *text, struct vgpu_error *error)
{
	unsigned long major, minor;
	char *end;

	for (;;) {
		text += strspn(text, " \t\r\n");
		if (!strncmp(text, "//", 2))
			text = strchrnul(text, '\n');
		else if (!strncmp(text, "/*", 2) && (end = strstr(text + 2, "*/")))
			text = end + 2;
		else
			break;
	}
	if (strncmp(text, ".version", strlen(".version")))
		return CUDA_SUCCESS;
	major = strtoul(text + strlen(".version"), &end, 10);
	minor = *end == '.' ? strtoul(end + 1, NULL, 10) : 0;
	if (major < PTX_MAJOR || (major == PTX_MAJOR && minor <= PTX_MINOR))
		return CUDA_SUCCESS;
	vgpu_fail(
		error,
		"PTX %lu.%lu is newer than the CPU device's %u.%u; build it with -arch=sm_%u, or with an older toolkit",
		major, minor, PTX_MAJOR, PTX_MINOR, cpu_settings.sm);
	return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
}

/* Where a GPU would run machine code, the PTX stands in for that, and may be of any version. */
static CUresult add_image(struct ptx_sources *sources, const void *bytes, size_t size,
			  struct vgpu_error *error)
{
	size_t before = sources->count;
	CUresult result = CUDA_SUCCESS;

	TRY(ptx_sources_add(sources, bytes, size, cpu_settings.sm, error));
	for (size_t i = before; i < sources->count && !result; i++)
		result = check_version(sources->texts[i], error);
	if (!result || !strncmp(bytes, ELFMAG, SELFMAG) || cpu_has_machine_code(bytes, size))
		return CUDA_SUCCESS;
	while (sources->count > before)
		free(sources->texts[--sources->count]);
	return result;
}

CUresult cpu_sources_add(struct ptx_sources *sources, const void *bytes, size_t size,
			 struct vgpu_error *error)
{
	size_t length = linked_length(bytes, size);
	const char *texts = (const char *)bytes + sizeof(struct linked);

	if (!length)
		return add_image(sources, bytes, size, error);
	for (size_t at = 0; at < length; at += strnlen(texts + at, length - at) + 1)
		TRY(ptx_sources_add(sources, texts + at, length - at, cpu_settings.sm, error));
	return CUDA_SUCCESS;
}

CALL(cuLinkCreate_v2, NEEDS_CONTEXT, unsigned int count, CUjit_option *options, void **values,
     CUlinkState *handle)
{
	struct link *link = cpu_create(&link_class, sizeof(*link), cpu_thread.context);

	TRY(cpu_jit_options(&link->log, count, options, values));
	return ANSWER(handle, cpu_publish(link));
}

CALL(cuLinkAddData_v2, NEEDS_INIT, CUlinkState handle, CUjitInputType type, void *bytes,
     size_t size, const char *name, unsigned int count, CUjit_option *options, void **values)
{
	struct link *link = cpu_lookup(&link_class, handle);
	struct vgpu_error error;
	struct cpu_jit_log log;
	CUresult result;

	if (!link)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!bytes || !size || type >= CU_JIT_NUM_INPUT_TYPES || link->output)
		return CUDA_ERROR_INVALID_VALUE;
	TRY(cpu_jit_options(&log, count, options, values));
	if (type > CU_JIT_INPUT_FATBINARY) {
		vgpu_fail(&error, "the CPU device links only PTX and fatbins that contain it");
		result = CUDA_ERROR_NOT_SUPPORTED;
	} else {
		result = cpu_sources_add(&link->sources, bytes, size, &error);
	}
	if (result)
		cpu_jit_report(log.text ? &log : &link->log, &error);
	return result;
}

CALL(cuLinkAddFile_v2, NEEDS_INIT, CUlinkState handle, CUjitInputType type, const char *path,
     unsigned int count, CUjit_option *options, void **values)
{
	CUresult result;
	char *bytes;
	size_t size;

	TRY(cpu_read_file(&bytes, &size, path));
	result = call_cuLinkAddData_v2(handle, type, bytes, size, path, count, options, values);
	free(bytes);
	return result;
}

static struct linked *pack(const struct ptx_sources *sources)
{
	struct linked *linked;
	size_t length = 0;
	char *end;

	for (size_t i = 0; i < sources->count; i++)
		length += strlen(sources->texts[i]) + 1;
	linked = cpu_alloc(1, sizeof(*linked) + length);
	linked->header = linked_header;
	linked->sections[1] = (Elf64_Shdr){ .sh_type = SHT_LINKED_PTX,
					    .sh_offset = sizeof(*linked),
					    .sh_size = length };
	end = linked->texts;
	for (size_t i = 0; i < sources->count; i++)
		end = stpcpy(end, sources->texts[i]) + 1;
	return linked;
}

CALL(cuLinkComplete, NEEDS_INIT, CUlinkState handle, void **bytes, size_t *size)
{
	struct link *link = cpu_lookup(&link_class, handle);
	struct cpu_image *image;
	size_t total;

	if (!link)
		return CUDA_ERROR_INVALID_HANDLE;
	if (!link->sources.count)
		return CUDA_ERROR_INVALID_VALUE;
	if (!link->output)
		link->output = pack(&link->sources);
	total = sizeof(*link->output) + link->output->sections[1].sh_size;
	/* A trial load finds the undefined symbols. */
	TRY(cpu_image_load(&image, link->output, total, &link->log));
	SET_IF_WANTED(size, total);
	return ANSWER(bytes, link->output);
}

CALL(cuLinkDestroy, NEEDS_INIT, CUlinkState handle)
{
	struct link *link = cpu_lookup(&link_class, handle);

	if (!link)
		return CUDA_ERROR_INVALID_HANDLE;
	cpu_close(link);
	return CUDA_SUCCESS;
}
