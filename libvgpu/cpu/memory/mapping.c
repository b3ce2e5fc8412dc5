// SPDX-License-Identifier: MIT
/* What is mapped where in a reservation. */
#include "memory.h"

struct cpu_mapping *cpu_mapping_find(const struct cpu_memory *reservation, uint64_t address)
{
	struct cpu_mapping *mapping;

	for_each_item(mapping, &reservation->mappings)
		if (address - mapping->start < mapping->size)
			return mapping;
	return NULL;
}

bool cpu_mappings_cover(const struct cpu_memory *reservation, uint64_t address, size_t size)
{
	static const struct cpu_access closed;
	const struct cpu_mapping *mapping;

	for (uint64_t at = address; at < address + size; at = mapping->start + mapping->size) {
		mapping = cpu_mapping_find(reservation, at);
		if (!mapping || !memcmp(&mapping->access, &closed, sizeof(closed)))
			return false;
	}
	return true;
}
