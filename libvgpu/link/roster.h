/* SPDX-License-Identifier: MIT */
/* The GPUs that a client wants, sorted by host, with the means to prove its right to them. */
#ifndef VGPU_LINK_ROSTER_H
#define VGPU_LINK_ROSTER_H

#include "link/attachment.h"
#include "link/key.h"
#include "link/pool.h"
#include "link/target.h"

struct vgpu_wish {
	struct vgpu_selector selector;
	struct vgpu_attachment *attachment; /* NULL where the roster has a key */
	unsigned int position;		    /* among all of the roster's wishes */
};

struct vgpu_roster_host {
	struct vgpu_endpoint endpoint;
	enum vgpu_link_kind link;
	bool falls_back; /* all of its nodes got RDMA by "auto" */
	bool is_away;	 /* its nodes are placeholders */
	unsigned int count;
	struct vgpu_wish wishes[VGPU_MAX_HOST_GPUS];
};

struct vgpu_roster {
	uint64_t timeout_ns;  /* for each phase of connecting */
	const char *key_path; /* NULL if the roster was made from nodes */
	struct vgpu_key key;
	unsigned int wish_count;
	unsigned int host_count;
	unsigned int attachment_count;
	struct vgpu_roster_host hosts[VGPU_MAX_HOSTS];
	struct vgpu_attachment attachments[VGPU_MAX_GPUS];
};

/*
 * From @targets, a list of HOST[:PORT]:GPU, with the key in @key_path, which must outlive the
 * roster, or with none if that is NULL. If @targets is NULL, from the /dev/vgpuN nodes, which
 * have their own keys and links. Returns a roster with at least one host, or NULL.
 */
struct vgpu_roster *vgpu_roster_create(const char *targets, const char *key_path,
				       enum vgpu_link_kind link, struct vgpu_error *error);
void vgpu_roster_destroy(struct vgpu_roster *roster);

#define VGPU_COUNT_UNKNOWN (-1)

/* How many GPUs a wish adds to @host's earlier ones, as far as is known without the host. */
int vgpu_wish_count(const struct vgpu_roster_host *host, unsigned int entry);

/* The link that @text, an option or VGPU_LINK, asks for where no module takes part. */
int vgpu_roster_link(const char *text, enum vgpu_link_kind *link, struct vgpu_error *error);

#endif
