/* SPDX-License-Identifier: MIT */
/* Containers, and where their rows are. */
#ifndef VGPU_COMPUTE_DATA_H
#define VGPU_COMPUTE_DATA_H

#include "compute/device.h"

enum distribution {
	DISTRIBUTION_AUTOMATIC,
	DISTRIBUTION_BLOCK, /* a single one has one weight */
	DISTRIBUTION_EVEN,
	DISTRIBUTION_COPY,
};

/* Kernels count the elements of a launch in 32 bits, and a launch has at least a row. */
#define MAX_COLUMNS (1 << 30)

/* What one member has of a container. */
struct part {
	struct buffer buffer;
	struct span room;  /* the rows that the buffer is for */
	struct span valid; /* those that are up to date */
	size_t share;	   /* rows that it worked on, while the container is @spread */
	double weight;
};

struct vgc_data {
	LIST_ENTRY(vgc_data) link;
	struct vgc *vgc;
	struct type type;
	size_t rows, columns, row_bytes;
	bool is_matrix, is_index;

	enum distribution distribution;
	struct vgc_function *combine;
	bool has_overlap, has_neutral;
	size_t halo;
	struct value neutral;

	char *host; /* NULL stands for zeros */
	bool wrapped, on_host;
	bool spread;	/* the GPUs have it, by their shares */
	bool streamed;	/* these contents have been through a pipeline */
	bool spoiled;	/* the work that was to fill it failed */
	int unreported; /* how work that was to change it failed, in a call that could not say so */
	bool freed;	/* but a pending job still reads it */
	unsigned int busy;
	uint64_t last_run;
	struct part parts[];
};

static inline struct span data_all(const struct vgc_data *data)
{
	return (struct span){ 0, data->rows };
}

static inline size_t data_bytes(const struct vgc_data *data)
{
	return data->rows * data->row_bytes;
}

static inline CUdeviceptr data_address(const struct vgc_data *data, int member, size_t row)
{
	const struct part *part = &data->parts[member];

	return part->buffer.address + (row - part->room.first) * data->row_bytes;
}

/* storage.c */
struct vgc_data *data_create(struct vgc *vgc, const char *type, size_t size, size_t rows,
			     size_t columns, bool is_matrix);
/* A new container with the type of @model. */
struct vgc_data *data_like(const struct vgc_data *model, size_t rows, size_t columns);
void data_destroy(struct vgc_data *data);
int data_allocate_host(struct vgc_data *data);
/* Declares the host's copy the only one. */
void data_written_on_host(struct vgc_data *data);
void data_spoil(struct vgc_data *data);
void data_drop_host(struct vgc_data *data);
int data_report_failure(struct vgc_data *data);
int data_check_intact(struct vgc_data *data);
/* Makes allocated @memory the contents, and takes it over. */
void data_adopt(struct vgc_data *data, char *memory);
/* Moves the contents of @from, which has the same shape, into @data. */
void data_take(struct vgc_data *data, struct vgc_data *from);

/* move.c */
struct need {
	struct span rows; /* to be up to date */
	struct span room;
};

/*
 * Gives each member the room that it needs, and moves what rows it can from GPU to GPU;
 * data_upload() brings the rest. With @only, members that need nothing give up their parts.
 * A failure changes nothing.
 */
int data_stage(struct vgc_data *data, const struct need *needs, bool only);
int data_upload(struct vgc_data *data, int member, struct span rows);
/* Brings the host's copy up to date. */
int data_fetch(struct vgc_data *data);
int data_evict(struct vgc_data *data, int member);
void data_drop_part(struct vgc_data *data, int member);

#endif
