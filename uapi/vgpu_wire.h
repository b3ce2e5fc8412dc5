/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * What vgpu.ko and a GPU host agree on: the proof of a GPU, and the RDMA link.
 *
 * The RDMA link
 * =============
 *
 * A link is one reliable connected queue pair, made with the RDMA connection manager.
 *
 *  1. The worker listens, and tells the client its port and two one-time tokens over TLS.
 *  2. The client connects, with a struct vgpu_hello that holds the client's token.
 *  3. The worker rejects a wrong token. Otherwise it accepts, with a hello of its own.
 *  4. The client checks the worker's token. Only then does it make its key valid.
 *  5. The client sends a wake. Until that comes, the worker writes nothing.
 *
 * Each end has an outbox and an inbox, both a struct vgpu_area. To send, an end RDMA-writes the
 * new bytes of its outbox's ring to the same place in the peer's inbox, and then its cursors, in a
 * write of their own. So a receiver that sees the new tail has the bytes before it too.
 *
 *	client                                worker
 *	outbox [cursors|ring] -- requests --> inbox  [cursors|ring]
 *	inbox  [cursors|ring] <-- replies --- outbox [cursors|ring]
 *
 * A receiver reports its head at the latest when it has moved by VGPU_RING_REPORT.
 *
 * A write of cursors with immediate data is a wake, and uses one of the VGPU_WAKE_CREDITS receives
 * that the peer keeps posted. The immediate is the big-endian count of the wakes that its sender
 * has taken so far, which gives their credit back. The last credit is spent only to give back
 * VGPU_WAKE_CREDITS / 2 or more, and that much is given back at once. An end that is short of
 * credit writes its cursors without an immediate, and sends the wake when the credit has come.
 *
 * A queue pair can die with no event, so each end also writes its cursors every VGPU_HEARTBEAT_MS.
 */
#ifndef _UAPI_VGPU_WIRE_H
#define _UAPI_VGPU_WIRE_H

#include <linux/types.h>

#define VGPU_KEY_SIZE 32
#define VGPU_NONCE_SIZE 32
#define VGPU_PROOF_SIZE 32
#define VGPU_IDENTITY_SIZE 16
#define VGPU_UUID_SIZE 16
#define VGPU_TOKEN_SIZE 16

enum vgpu_link_kind {
	VGPU_LINK_RDMA = 1,
	VGPU_LINK_TLS = 2,
	VGPU_LINK_TCP = 3,
};

#define VGPU_PROOF_LABEL "vgpu gpu proof"

/**
 * struct vgpu_proof_message - a proof is HMAC-SHA256 of these 88 bytes, under the shared key
 * @label: VGPU_PROOF_LABEL, padded with zeros
 * @version: of the handshake
 * @link: an enum vgpu_link_kind
 * @nonce: from the host's greeting
 * @identity: the host's
 * @uuid: the GPU's; zero stands for any GPU, and the module never signs that
 */
struct vgpu_proof_message {
	__u8 label[16];
	__le32 version;
	__le32 link;
	__u8 nonce[VGPU_NONCE_SIZE];
	__u8 identity[VGPU_IDENTITY_SIZE];
	__u8 uuid[VGPU_UUID_SIZE];
};

#define VGPU_RDMA_MAGIC 0x75706776 /* "vgpu" */
#define VGPU_RDMA_VERSION 1

#define VGPU_RING_SIZE (1U << 20)
#define VGPU_RING_REPORT (VGPU_RING_SIZE / 4)
#define VGPU_WAKE_CREDITS 256
#define VGPU_HEARTBEAT_MS 1000

/* A silent peer is given up after 7 tries of 4.096 us << 18, about 8 s. 7 retries mean for ever. */
#define VGPU_ACK_TIMEOUT 18
#define VGPU_RETRY_COUNT 6

/**
 * struct vgpu_hello - the private data of a connect or an accept
 * @magic: VGPU_RDMA_MAGIC
 * @version: VGPU_RDMA_VERSION
 * @token: the sender's
 * @address: of the sender's inbox
 * @key: of the sender's inbox
 * @reserved: sent as zero, and ignored
 */
struct vgpu_hello {
	__le32 magic;
	__le32 version;
	__u8 token[VGPU_TOKEN_SIZE];
	__le64 address;
	__le32 key;
	__le32 reserved;
};

/**
 * struct vgpu_cursors - how far one end has come; each is packed by vgpu_cursor_pack()
 * @tail: the bytes that it has put into its outbox, modulo 2^32
 * @head: the bytes that it has taken from its inbox, modulo 2^32
 */
struct vgpu_cursors {
	__le64 tail;
	__le64 head;
};

/**
 * struct vgpu_area - an outbox or an inbox
 * @cursors: in an outbox this end's, in an inbox the peer's
 * @reserved: zero
 * @ring: byte N of the stream lies at N % VGPU_RING_SIZE
 */
struct vgpu_area {
	struct vgpu_cursors cursors;
	__u8 reserved[4096 - sizeof(struct vgpu_cursors)];
	__u8 ring[VGPU_RING_SIZE];
};

/* An RDMA write need not land a word at a time, so a cursor travels with its own copy. */
static inline __u64 vgpu_cursor_pack(__u32 count)
{
	return (__u64)count << 32 | count;
}

/* The count in @word or, if a write of it is under way, @last. */
static inline __u32 vgpu_cursor_unpack(__u64 word, __u32 last)
{
	return word == vgpu_cursor_pack((__u32)word) ? (__u32)word : last;
}

/**
 * struct vgpu_wakes - one end's account of wakes, which starts as zeros
 * @sent: to the peer
 * @credited: the peer's latest immediate
 * @taken: from the peer, with their receives posted again
 * @reported: this end's latest immediate
 * @due: whether the cursors have moved since the last wake
 */
struct vgpu_wakes {
	__u32 sent;
	__u32 credited;
	__u32 taken;
	__u32 reported;
	__u32 due;
};

/* Whether to send a wake now. If so it is counted as sent, and its immediate is @reported. */
static inline int vgpu_wakes_spend(struct vgpu_wakes *wakes)
{
	__u32 credit = VGPU_WAKE_CREDITS - (wakes->sent - wakes->credited);
	int owing = wakes->taken - wakes->reported >= VGPU_WAKE_CREDITS / 2;

	if (!(wakes->due && credit > 1) && !(owing && credit > 0))
		return 0;
	wakes->sent++;
	wakes->reported = wakes->taken;
	wakes->due = 0;
	return 1;
}

#endif
