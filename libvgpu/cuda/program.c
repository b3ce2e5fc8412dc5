// SPDX-License-Identifier: MIT
#include <string.h>

#include "base/declared.h"
#include "base/log.h"
#include "program.h"
#include "settings.h"

pthread_mutex_t loader = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t signatures_in_use = PTHREAD_RWLOCK_INITIALIZER;

struct reader {
	const char *next;
	size_t left;
};

static const void *take(struct reader *reader, size_t size)
{
	if (size > reader->left)
		return NULL;
	reader->next += size;
	reader->left -= size;
	return reader->next - size;
}

static bool read_signature(struct reader *reader, struct signature *signature)
{
	const struct kernel_record *record = take(reader, sizeof(*record));

	if (!record || !record->name_size || record->name_size % sizeof(uint32_t))
		return false;
	signature->parameter_count = record->parameter_count;
	signature->doubted = record->parameter_count;
	signature->parameters = take(reader, record->parameter_count * sizeof(struct parameter));
	signature->name = take(reader, record->name_size);
	if (!signature->parameters || !signature->name || signature->name[record->name_size - 1])
		return false;

	for (uint32_t i = 0; i < signature->parameter_count; i++) {
		uint64_t end =
			(uint64_t)signature->parameters[i].offset + signature->parameters[i].size;

		if (end > ARGUMENTS_MAX_SIZE)
			return false;
		signature->arguments_size = MAX(signature->arguments_size, end);
	}
	return true;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct signature *)left)->name,
		      ((const struct signature *)right)->name);
}

static CUresult read_program(struct jit_job *job, struct program **read)
{
	const struct load_reply *reply = job->reply;
	struct reader reader = { (const char *)(reply + 1), job->body_size };
	struct program *program;

	if (reply->kernel_count > reader.left)
		return CUDA_ERROR_UNKNOWN;
	program = calloc(1, sizeof(*program) + reply->kernel_count * sizeof(struct signature));
	if (!program)
		return CUDA_ERROR_OUT_OF_MEMORY;

	for (program->count = 0; program->count < reply->kernel_count; program->count++) {
		if (!read_signature(&reader, &program->signatures[program->count])) {
			free(program);
			return CUDA_ERROR_UNKNOWN;
		}
	}
	qsort(program->signatures, program->count, sizeof(struct signature), compare_names);
	program->reply = job->reply;
	job->reply = NULL;
	*read = program;
	return CUDA_SUCCESS;
}

struct vetting {
	struct kernel_search search;
	struct program *program;
	uint32_t doubts;
};

static void vouch(struct kernel_search *search, const struct declared_kernel *kernel)
{
	struct vetting *vetting = container_of(search, struct vetting, search);
	struct signature *signature;
	uint32_t index;

	if (program_find(vetting->program, kernel->name, &index))
		return;
	signature = &vetting->program->signatures[index];
	if (!signature->doubted || signature->parameter_count > kernel->count)
		return;
	for (uint32_t i = 0; i < signature->parameter_count; i++)
		if (signature->parameters[i].size > kernel->sizes[i])
			return;
	signature->doubted = false;
	search->done = !--vetting->doubts;
}

/* Only a guess at what the host will run, which saves unpacking the rest. */
static unsigned int sm_of(const struct host *host)
{
	for (unsigned int i = 0; i < machine.device_count; i++) {
		const int32_t *facts = machine.devices[i].facts.attributes;

		if (machine.devices[i].host == host)
			return 10U * facts[CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR] +
			       facts[CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR];
	}
	return 0;
}

/*
 * A launch sends as many bytes from each of the program's pointers as the signature says. So the
 * image decides how many that may be; the host only picks among its variants, and sets the offsets.
 */
static void vet(struct program *program, const struct image *image, const struct host *host)
{
	struct vetting vetting = { .search = { .meet = vouch, .sm = sm_of(host) },
				   .program = program };

	for (uint32_t i = 0; i < program->count; i++)
		vetting.doubts += program->signatures[i].doubted;
	if (vetting.doubts)
		vgpu_search_kernels(&vetting.search, image->bytes, image->size);
}

CUresult signature_refuse(const struct signature *signature)
{
	vgpu_log(
		"the host wants parameters for %.400s that its image does not declare; if the image has only LTO IR, link it with nvJitLink, and otherwise do not trust that host",
		signature->name);
	return CUDA_ERROR_INVALID_IMAGE;
}

CUresult program_load(const struct route *route, uint64_t handle, const struct image *image,
		      const struct jit *jit, struct program **program)
{
	struct jit_job job = { .operation = OP_LOAD,
			       .request.handle = handle,
			       .image = *image,
			       .options = jit,
			       .outputs = jit };
	CUresult result = jit_run(route, &job);

	if (!result && program)
		result = read_program(&job, program);
	if (!result && program)
		vet(*program, image, route->host);
	free(job.reply);
	return result;
}

void program_free(struct program *program, struct function **functions, uint32_t count)
{
	pthread_rwlock_wrlock(&signatures_in_use);
	for (uint32_t i = 0; functions && i < count; i++) {
		if (!functions[i])
			continue;
		free(functions[i]->old_launch);
		object_destroy(&functions[i]->object);
	}
	pthread_rwlock_unlock(&signatures_in_use);

	free(functions);
	if (!program)
		return;
	for (uint32_t i = 0; i < program->count; i++)
		settings_free(&program->signatures[i]);
	free(program->reply);
	free(program);
}

CUresult program_find(const struct program *program, const char *name, uint32_t *index)
{
	const struct signature *found;

	if (!name)
		return CUDA_ERROR_INVALID_VALUE;
	found = bsearch(&(struct signature){ .name = name }, program->signatures, program->count,
			sizeof(*found), compare_names);
	if (!found)
		return CUDA_ERROR_NOT_FOUND;
	*index = found - program->signatures;
	return CUDA_SUCCESS;
}
