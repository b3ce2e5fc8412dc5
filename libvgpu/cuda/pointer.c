// SPDX-License-Identifier: MIT
#include <string.h>

#include "allocation.h"

struct answer {
	uint64_t value;
	size_t size; /* 0 for an unknown attribute */
};

#define WORD(value) ((struct answer){ (uint32_t)(value), sizeof(uint32_t) })
#define WIDE(value) ((struct answer){ (uint64_t)(value), sizeof(uint64_t) })
/* Callers pass a bool or an int. Only the first byte is safe to write. */
#define FLAG(value) ((struct answer){ (value), sizeof(bool) })

static struct answer answer(CUpointer_attribute attribute, CUdeviceptr address,
			    const struct allocation *in)
{
	bool known = in->kind != MEMORY_PAGEABLE, on_device = is_on_device(in->kind);

	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		return WIDE(known ? handle_of(in->context) : NULL);
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		return WORD(on_device ? CU_MEMORYTYPE_DEVICE : known * CU_MEMORYTYPE_HOST);
	case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
		return WIDE(on_device ? address : 0);
	case CU_POINTER_ATTRIBUTE_HOST_POINTER:
		return WIDE(known && !on_device ? address : 0);
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
	case CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID:
		return WIDE(in->id);
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		return WORD(known ? in->context->device->ordinal : CU_DEVICE_INVALID);
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
	case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
		return WIDE(in->start);
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
	case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
		return WIDE(in->size);
	case CU_POINTER_ATTRIBUTE_MAPPED:
		return FLAG(known);
	case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
		return WORD(on_device * CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE);
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		return WORD(0);
	case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
	case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
	case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
		return FLAG(false);
	case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
	case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
		return WIDE(0);
	default:
		return (struct answer){};
	}
}

static CUresult describe(CUdeviceptr address, struct allocation *found)
{
	struct route route = {};
	CUresult result = library_ready();

	if (result)
		return result;
	/* No context is needed, but with one more can be found out. */
	if (route_current(&route))
		route = (struct route){};
	if (memory_classify(&route, address, 1, found))
		*found = (struct allocation){ .kind = MEMORY_PAGEABLE };
	return CUDA_SUCCESS;
}

static CUresult store(void *data, struct answer answer)
{
	if (!data || !answer.size)
		return CUDA_ERROR_INVALID_VALUE;
	memcpy(data, &answer.value, answer.size);
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
	bool wants_address = attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ||
			     attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER;
	struct allocation found;

	return describe(address, &found) ?:
	       require(found.kind != MEMORY_PAGEABLE) ?:
	       require(!wants_address || answer(attribute, address, &found).value) ?:
	       store(data, answer(attribute, address, &found));
}

/* Unlike the single query, this answers for any pointer. */
CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **data,
				CUdeviceptr address)
{
	struct allocation found;
	CUresult result = describe(address, &found) ?: require(count && attributes && data);

	for (unsigned int i = 0; i < count && !result; i++)
		result = store(data[i], answer(attributes[i], address, &found));
	return result;
}
