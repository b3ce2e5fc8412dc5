// SPDX-License-Identifier: MIT
/* The text of device printf and of failed assertions. */
#include <stdio.h>
#include <sys/queue.h>
#include <unistd.h>

#include "device.h"

struct message {
	STAILQ_ENTRY(message) link;
	int fd;
	size_t length;
	char text[];
};

struct cpu_output {
	STAILQ_HEAD(, message) messages;
	size_t bytes;
};

static struct message *take_oldest(struct cpu_output *output)
{
	struct message *message = STAILQ_FIRST(&output->messages);

	if (message) {
		STAILQ_REMOVE_HEAD(&output->messages, link);
		output->bytes -= message->length;
	}
	return message;
}

void cpu_output_add(struct cpu_context *context, int fd, const char *text, size_t length)
{
	struct message *message = cpu_alloc(1, sizeof(*message) + length);
	struct cpu_output *output = context->output;

	if (!output) {
		output = context->output = cpu_alloc(1, sizeof(*output));
		STAILQ_INIT(&output->messages);
	}
	/* The buffer is circular, as on a GPU. */
	while (output->bytes && output->bytes + length > context->limits[CU_LIMIT_PRINTF_FIFO_SIZE])
		free(take_oldest(output));
	message->fd = fd;
	message->length = length;
	memcpy(message->text, text, length);
	STAILQ_INSERT_TAIL(&output->messages, message, link);
	output->bytes += length;
}

/* Through stdio, so that the text keeps its place among the application's own. */
void cpu_output_flush(struct cpu_context *context)
{
	struct message *message;

	if (!context->output)
		return;
	while ((message = take_oldest(context->output))) {
		fwrite(message->text, 1, message->length,
		       message->fd == STDERR_FILENO ? stderr : stdout);
		free(message);
	}
	fflush(stdout);
	free(context->output);
	context->output = NULL;
}
