/* SPDX-License-Identifier: MIT */
/*
 * A link joins a client to its worker: a reliable byte stream each way and, where the hardware
 * allows, windows through which the worker reaches the client's memory.
 *
 * One thread may send while another receives, and any threads may use windows meanwhile.
 * Operations return 0 or a negative errno. None returns -EINTR or raises SIGPIPE.
 */
#ifndef VGPU_LINK_LINK_H
#define VGPU_LINK_LINK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

struct vgpu_link;

/* Worker memory that the adapter may use. */
struct vgpu_region;

enum vgpu_access {
	VGPU_WORKER_READS,
	VGPU_WORKER_WRITES,
};

/* Client memory that the worker may reach. Travels on the wire as it is. */
struct vgpu_window {
	uint64_t address;
	uint32_t length;
	uint32_t key;
	uint32_t id;	     /* means something only to the client's end */
	uint32_t generation; /* of the carrier, on a durable link */
};

/* Addresses that differ by this much map the same aliased memory. */
#define VGPU_ALIASED_SIZE (1ULL << 41)

struct vgpu_link_ops {
	/* Blocks until the link has taken all of the bytes, and sends them without delay. */
	int (*send)(struct vgpu_link *link, const struct iovec *parts, int count);
	/* Blocks until exactly @length bytes have come. Small reads are buffered. */
	int (*receive)(struct vgpu_link *link, void *buffer, size_t length);
	/* For the receiver: whether the start of a send has come. It need not notice the end. */
	bool (*has_bytes)(struct vgpu_link *link);
	/* Makes every blocked and later operation fail. Any thread, any number of times. */
	void (*shutdown)(struct vgpu_link *link);
	/* In a forked child: closes the descriptors, takes no lock and tells the peer nothing. */
	void (*abandon)(struct vgpu_link *link);
	/* Frees the link, which no thread may be using. */
	void (*destroy)(struct vgpu_link *link);

	/*
	 * Of a link with windows: the client's end, or one between workers. The window may be
	 * shorter than asked. -ENOMEM and -EFAULT mean that the memory cannot be pinned, and harm
	 * nothing.
	 */
	int (*window_open)(struct vgpu_link *link, void *address, size_t length,
			   enum vgpu_access access, struct vgpu_window *window);
	void (*window_close)(struct vgpu_link *link, const struct vgpu_window *window);

	/* The worker's end of a link with windows; NULL otherwise. */
	int (*region_open)(struct vgpu_link *link, void *address, size_t length,
			   struct vgpu_region **region);
	void (*region_close)(struct vgpu_link *link, struct vgpu_region *region);
	/*
	 * Moves a whole window to or from @buffer, which lies in @region, and blocks until that is
	 * done. It completes whether or not a thread is in receive().
	 */
	int (*window_move)(struct vgpu_link *link, const struct vgpu_window *window,
			   enum vgpu_access access, struct vgpu_region *region, void *buffer);

	/*
	 * Both ends of a link within one machine; NULL otherwise. Replaces a mapping with pages
	 * that the other end gets by doing the same. MADV_REMOVE frees them.
	 */
	int (*aliased_map)(struct vgpu_link *link, void *address, size_t length);
};

struct vgpu_link {
	const struct vgpu_link_ops *ops;
};

/* Stands for the link to a host that was never reached. It has ended, and is never destroyed. */
extern struct vgpu_link vgpu_no_link;

#endif
