// SPDX-License-Identifier: MIT
/* Has the GPU put a small download in a slot of the mailbox, and mark it as there. */
#include <string.h>

#include "copies.h"
#include "piece.h"
#include "tools/vgpud/worker/account/account.h"
#include "tools/vgpud/worker/driver/findings.h"
#include "tools/vgpud/worker/objects/handle.h"
#include "tools/vgpud/worker/shared/shared.h"
#include "tools/vgpud/worker/transport/mail.h"
#include "tools/vgpud/worker/transport/session.h"

static bool open_mailbox(struct copies *copies)
{
	struct mailbox *mailbox;

	if (account_cuMemHostAlloc((void **)&mailbox, sizeof(*mailbox), CU_MEMHOSTALLOC_DEVICEMAP))
		return false;
	if (driver.cuMemHostGetDevicePointer_v2(&copies->mailbox_on_device, mailbox, 0)) {
		account_cuMemFreeHost(mailbox);
		return false;
	}
	copies->mailbox = memset(mailbox, 0, sizeof(*mailbox));
	return true;
}

bool copy_mailed(struct copies *copies, const struct copy_request *copy, CUresult *result)
{
	static _Atomic bool has_failed;
	uint64_t size = extent_size(&copy->extent);
	struct mail_slot *slot;
	CUdeviceptr mark;
	void *stream;

	/* Mail does not hold its stream, so nothing would order it with changes to twins. */
	if (shared_exists() || size > LETTER_MAX_SIZE || !mail_has_room() ||
	    findings.needs_host_gates || has_failed ||
	    !handle_find(HANDLE_STREAM, copy->stream, &stream) ||
	    (!copies->mailbox && !open_mailbox(copies)))
		return false;

	slot = mail_add(copies->mailbox, copy->transfer, size);
	*result = piece_copy(copy, DOWNLOAD, 0, slot->bytes, stream);
	if (*result) {
		mail_cancel_newest();
		return true;
	}
	mark = copies->mailbox_on_device + ((char *)&slot->arrived - (char *)copies->mailbox);
	if (!driver.cuStreamWriteValue32_v2(stream, mark, true, 0))
		return true;

	/* The copy will yet write the slot. */
	has_failed = true;
	mail_forget_newest();
	return false;
}

void mailbox_close(struct copies *copies)
{
	if (!copies->mailbox)
		return;
	mail_cancel_all(copies->mailbox);
	session_send_mail();
	account_cuMemFreeHost(copies->mailbox);
}
