// SPDX-License-Identifier: MIT
#include <string.h>

#include "base/cubin.h"
#include "base/fatbin.h"

#define FORMAT_WITH_PAYLOAD 4
#define INFO_PARAM 0x17
#define INFO_LARGE_PARAM 0x45
#define PARAM_SIZE_SHIFT 18

struct record_header {
	uint8_t format;
	uint8_t attribute;
	uint16_t length;
};

struct param_record {
	uint32_t unused;
	uint16_t index;
	uint16_t offset;
	uint32_t size;
};

void cubin_read(const struct cubin *cubin, void *to, uint64_t offset, size_t size)
{
	if (offset <= cubin->size && size <= cubin->size - offset)
		memcpy(to, cubin->bytes + offset, size);
	else
		memset(to, 0, size);
}

bool cubin_open(struct cubin *cubin, const void *bytes, size_t room)
{
	const Elf64_Ehdr *header = &cubin->header;
	Elf64_Shdr first;

	*cubin = (struct cubin){ .bytes = bytes, .size = vgpu_code_size(bytes, room) };
	cubin_read(cubin, &cubin->header, 0, sizeof(*header));
	/* Numbers that do not fit in the header are in the first section's. */
	cubin_read(cubin, &first, header->e_shoff, sizeof(first));
	cubin->section_count = header->e_shnum ?: first.sh_size;
	cubin->section_names =
		header->e_shstrndx == SHN_XINDEX ? first.sh_link : header->e_shstrndx;
	return !memcmp(header->e_ident, ELFMAG, SELFMAG) && header->e_machine == EM_CUDA;
}

Elf64_Shdr cubin_section(const struct cubin *cubin, size_t index)
{
	Elf64_Shdr section = {};

	if (index < cubin->section_count)
		cubin_read(cubin, &section, cubin->header.e_shoff + index * sizeof(section),
			   sizeof(section));
	if (section.sh_offset > cubin->size || section.sh_size > cubin->size - section.sh_offset)
		section.sh_size = 0;
	return section;
}

Elf64_Shdr cubin_find_section(const struct cubin *cubin, uint32_t type)
{
	for (size_t i = 0; i < cubin->section_count; i++)
		if (cubin_section(cubin, i).sh_type == type)
			return cubin_section(cubin, i);
	return (Elf64_Shdr){};
}

const char *cubin_string(const struct cubin *cubin, size_t table, size_t offset)
{
	Elf64_Shdr section = cubin_section(cubin, table);
	const char *text;

	if (offset >= section.sh_size)
		return "";
	text = cubin->bytes + section.sh_offset + offset;
	return memchr(text, '\0', section.sh_size - offset) ? text : "";
}

const char *cubin_described(const struct cubin *cubin, const Elf64_Shdr *section)
{
	const char *name = cubin_string(cubin, cubin->section_names, section->sh_name);
	size_t length = strlen(CUBIN_INFO_PREFIX);

	return strncmp(name, CUBIN_INFO_PREFIX, length) ? NULL : name + length;
}

bool cubin_next_record(const struct cubin *cubin, const Elf64_Shdr *section,
		       struct cubin_record *record)
{
	struct record_header header;

	while (record->next < section->sh_size) {
		cubin_read(cubin, &header, section->sh_offset + record->next, sizeof(header));
		record->next += sizeof(header);
		if (header.format != FORMAT_WITH_PAYLOAD)
			continue;
		record->attribute = header.attribute;
		record->payload = section->sh_offset + record->next;
		record->next += header.length;
		return true;
	}
	return false;
}

bool cubin_read_parameter(const struct cubin *cubin, const struct cubin_record *record,
			  struct cubin_parameter *parameter)
{
	struct param_record found;

	if (record->attribute != INFO_PARAM && record->attribute != INFO_LARGE_PARAM)
		return false;
	cubin_read(cubin, &found, record->payload, sizeof(found));
	if (record->attribute == INFO_PARAM)
		found.size >>= PARAM_SIZE_SHIFT;
	*parameter = (struct cubin_parameter){ found.index, found.offset, found.size };
	return true;
}
