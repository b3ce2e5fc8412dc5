// SPDX-License-Identifier: MIT
#include "address.h"
#include "allocation.h"
#include "base/log.h"
#include "call.h"
#include "program.h"
#include "transfer.h"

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
		uint64_t end = (uint64_t)signature->parameters[i].offset + signature->parameters[i].size;

		if (end > ARGUMENTS_MAX_SIZE)
			return false;
		signature->arguments_size = MAX(signature->arguments_size, end);
	}
	return true;
}

static int compare_names(const void *left, const void *right)
{
	return strcmp(((const struct signature *)left)->name, ((const struct signature *)right)->name);
}

static CUresult read_program(struct call *call, struct program **read)
{
	struct reader reader = { call->reply, call->reply_size };
	const struct load_reply *reply = take(&reader, sizeof(*reply));
	struct program *program;

	if (!reply || reply->kernel_count > reader.left)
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
	program->reply = call->reply;
	call->reply = NULL;
	*read = program;
	return CUDA_SUCCESS;
}

static void write_logs(const struct call *call, const struct jit *jit)
{
	const struct load_reply *reply = call->reply;
	const char *errors;

	if (call->reply_size < sizeof(*reply) ||
	    (uint64_t)reply->info_log_size + reply->error_log_size > call->reply_size)
		return;
	errors = (const char *)call->reply + call->reply_size - reply->error_log_size;
	jit_write_log(&jit->errors, errors, reply->error_log_size);
	jit_write_log(&jit->info, errors - reply->info_log_size, reply->info_log_size);
}

CUresult program_load(const struct route *route, uint64_t handle, const struct image *image,
		      const struct jit *jit, struct program **program)
{
	struct load_request request = { .handle = handle,
					.image_size = image->size,
					.option_count = jit->count,
					.prelinked_count = image->prelinked_count };
	struct call call = { .number = OP_LOAD,
			     .request = { { &request, sizeof(request) },
					  { (void *)jit->options, jit->count * sizeof(*jit->options) } } };
	struct transfer transfer = { .direction = UPLOAD,
				     .memory.address = (uintptr_t)image->bytes,
				     .extent = { image->size, 1, 1 } };
	uint64_t start = vgpu_now_ns();
	CUresult result;

	transfer_begin(&route->host->connection, &transfer);
	if (image->size > INLINE_MAX_SIZE)
		request.transfer = transfer.id;
	else
		call.request[2] = (struct iovec){ (void *)image->bytes, image->size };
	result = call_wait(route, &call);
	transfer_end(&route->host->connection, &transfer);

	write_logs(&call, jit);
	jit_write_time(jit, vgpu_now_ns() - start);
	if (!result && program)
		result = read_program(&call, program);
	free(call.reply);
	return result;
}

void program_free(struct program *program, struct function **functions, uint32_t count)
{
	pthread_rwlock_wrlock(&signatures_in_use);
	for (uint32_t i = 0; functions && i < count; i++)
		if (functions[i])
			object_destroy(&functions[i]->object);
	pthread_rwlock_unlock(&signatures_in_use);

	free(functions);
	if (program)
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

CUresult program_note_variable(const struct route *route, uint64_t owner, struct slice variable,
			       CUdeviceptr *address, size_t *size)
{
	if (variable.size && !address_claim(route->host, variable.start, variable.size)) {
		vgpu_log("%s put a variable at an address that this process uses; start the program again",
			 route->host->connection.name);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	/* It may be known already. If it cannot be recorded, the host is asked at each use. */
	if (variable.size)
		allocation_add((struct allocation){ .start = variable.start,
						    .size = variable.size,
						    .kind = MEMORY_VARIABLE,
						    .context = route->context,
						    .owner = owner });
	if (address)
		*address = variable.start;
	if (size)
		*size = variable.size;
	return CUDA_SUCCESS;
}
