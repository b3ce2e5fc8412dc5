// SPDX-License-Identifier: MIT
#include <string.h>

#include "call.h"
#include "session.h"

void *call_reply(struct call *call, size_t size)
{
	size_t start = call->reply_size;

	if (size > REPLY_MAX_SIZE - start)
		session_abort("a reply would be too long");
	call->reply_size += size;

	if (call->reply_size > sizeof(call->small_reply)) {
		void *grown = realloc(call->reply == call->small_reply ? NULL : call->reply,
				      call->reply_size);

		if (!grown)
			session_abort("out of memory");
		if (call->reply == call->small_reply)
			memcpy(grown, call->small_reply, start);
		call->reply = grown;
	}
	return memset((char *)call->reply + start, 0, size);
}

CUresult call_refuse(struct call *call, CUresult error)
{
	call->reply_size = 0;
	return error;
}

void *call_part(const struct call *call, size_t offset, size_t size)
{
	if (offset > call->request_size || size > call->request_size - offset)
		session_abort("a call is too short");
	return (char *)call->request + offset;
}

const char *call_string(const struct call *call, size_t offset)
{
	const char *string = call_part(call, offset, 1);

	if (string[call->request_size - offset - 1])
		session_abort("a string has no end");
	return string;
}
