// SPDX-License-Identifier: MIT
#include <link.h>

#include "in_process.h"

#define MAX_SUBJECTS 2
#define SUBJECT_SUFFIX "-subject.so"

static struct image {
	char *data, *saved;
	size_t size;
	char *locals;
	const char *first_locals; /* the rest start as zeros */
	size_t first_size, local_size;
} images[MAX_SUBJECTS];
static struct image *end = images;

/* Not memcpy(), which AddressSanitizer would stop at the gaps that it keeps between variables. */
#define UNWATCHED __attribute__((no_sanitize("address"), noinline))

static UNWATCHED void copy_data(void *to, const void *from, size_t size)
{
	typedef char line __attribute__((vector_size(64), aligned(1), may_alias));
	volatile line *lines = to;
	size_t whole = size / sizeof(line);

	for (size_t i = 0; i < whole; i++)
		lines[i] = ((const line *)from)[i];
	for (size_t i = whole * sizeof(line); i < size; i++)
		((volatile char *)to)[i] = ((const char *)from)[i];
}

static int find_image(struct dl_phdr_info *library, size_t size, void *unused)
{
	struct image *image = end;
	char *read_only_end = NULL;

	if (!strstr(library->dlpi_name, SUBJECT_SUFFIX))
		return 0;
	fuzz_assert(end++ < images + MAX_SUBJECTS);
	for (int i = 0; i < library->dlpi_phnum; i++) {
		const ElfW(Phdr) *part = &library->dlpi_phdr[i];
		char *start = (char *)library->dlpi_addr + part->p_vaddr;

		if (part->p_type == PT_LOAD && part->p_flags & PF_W) {
			image->data = start;
			image->size = part->p_memsz;
		} else if (part->p_type == PT_GNU_RELRO) {
			read_only_end = start + part->p_memsz;
		} else if (part->p_type == PT_TLS) {
			image->locals = library->dlpi_tls_data;
			image->first_locals = start;
			image->first_size = part->p_filesz;
			image->local_size = part->p_memsz;
		}
	}
	if (read_only_end > image->data) {
		image->size -= read_only_end - image->data;
		image->data = read_only_end;
	}
	return 0;
}

void image_save(void)
{
	dl_iterate_phdr(find_image, NULL);
	for (struct image *image = images; image < end; image++) {
		image->saved = malloc(image->size);
		fuzz_assert(image->saved && image->locals);
		copy_data(image->saved, image->data, image->size);
	}
}

void image_restore(void)
{
	for (const struct image *image = images; image < end; image++)
		copy_data(image->data, image->saved, image->size);
}

size_t image_local_size(void)
{
	size_t size = 0;

	for (const struct image *image = images; image < end; image++)
		size += image->local_size;
	return size;
}

void image_locals_begin(char *locals)
{
	memset(locals, 0, image_local_size());
	for (const struct image *image = images; image < end; locals += image++->local_size)
		memcpy(locals, image->first_locals, image->first_size);
}

void image_locals_save(char *locals)
{
	for (const struct image *image = images; image < end; locals += image++->local_size)
		memcpy(locals, image->locals, image->local_size);
}

void image_locals_load(const char *locals)
{
	for (const struct image *image = images; image < end; locals += image++->local_size)
		memcpy(image->locals, locals, image->local_size);
}
