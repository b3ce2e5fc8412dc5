// SPDX-License-Identifier: MIT
#include <string.h>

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
