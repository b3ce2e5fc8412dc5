// SPDX-License-Identifier: MIT
#include "cuda/objects/address.h"
#include "cuda/objects/event.h"
#include "cuda/objects/this_thread.h"
#include "route.h"

struct translator {
	struct visitor visitor;
	const struct host *host;
};

CUresult route_into(struct route *route, struct context *context)
{
	if (unlikely(!context->open))
		return CUDA_ERROR_CONTEXT_IS_DESTROYED;
	if (route->host)
		return route->host == context->device->host ? CUDA_SUCCESS
							    : CUDA_ERROR_INVALID_HANDLE;
	route->host = context->device->host;
	route->context = context;
	return context->fault;
}

CUresult route_context(struct route *route, CUcontext *handle)
{
	struct context *context;
	CUresult result = context_find(*handle, &context);

	if (result)
		return result;
	*handle = handle_of(context);
	return route_into(route, context);
}

CUresult route_current(struct route *route)
{
	CUcontext current = NULL;

	return route_context(route, &current);
}

CUresult route_device(struct route *route, CUdevice *ordinal)
{
	struct device *device;
	CUresult result = device_find(*ordinal, &device);

	if (result)
		return result;
	if (route->host && route->host != device->host)
		return CUDA_ERROR_INVALID_DEVICE;
	route->host = device->host;
	route->device = device;
	*ordinal = device->remote;
	return CUDA_SUCCESS;
}

static struct context *current_if_open(void)
{
	struct context *context = object_find(HANDLE_CONTEXT, this_thread_context());

	return context && context->open ? context : NULL;
}

static CUresult route_host(struct route *route, struct host *host, CUresult if_wrong)
{
	struct context *current = current_if_open();

	if (!host || (route->host && route->host != host))
		return if_wrong;
	if (!route->host && current && current->device->host == host)
		route->context = current;
	route->host = host;
	return CUDA_SUCCESS;
}

static struct host *host_of_named(enum handle_kind kind, uint64_t handle)
{
	bool sound = handle_kind(handle) == kind && handle_host(handle) < machine.host_count;

	return sound ? &machine.hosts[handle_host(handle)] : NULL;
}

CUresult route_named(struct route *route, enum handle_kind kind, uint64_t handle)
{
	return library_ready() ?: route_host(route, host_of_named(kind, handle), kind_error(kind));
}

CUresult route_address(struct route *route, uint64_t address)
{
	return library_ready()
		       ?: route_host(route, address_owner(address), CUDA_ERROR_INVALID_VALUE);
}

CUresult route_location(struct route *route, const CUmemLocation *location)
{
	struct context *current = current_if_open();
	struct device *device;
	const struct device *usual = current ? current->device : machine.first_present;
	CUdevice ordinal = usual ? usual->ordinal : 0;

	if (location && location->type == CU_MEM_LOCATION_TYPE_DEVICE)
		ordinal = location->id;
	else if (route->host)
		return CUDA_SUCCESS;
	return device_find(ordinal, &device)
		       ?: route_host(route, device->host, CUDA_ERROR_INVALID_DEVICE);
}

static const struct host *host_of(const struct visitor *visitor)
{
	return container_of(visitor, struct translator, visitor)->host;
}

static CUresult check_handle(const struct visitor *visitor, enum handle_kind kind, uint64_t *handle)
{
	const struct object *object = object_find(kind, (void *)*handle);
	const struct context *context = kind == HANDLE_CONTEXT ? (const void *)object : NULL;

	if (kind_is_named(kind))
		return host_of_named(kind, *handle) == host_of(visitor) ? CUDA_SUCCESS
									: kind_error(kind);
	if (kind == HANDLE_STREAM) /* routed by the caller */
		return CUDA_SUCCESS;

	context = object ? context ?: object->context : NULL;
	if (!context || context->device->host != host_of(visitor))
		return kind_error(kind);
	if (kind == HANDLE_EVENT)
		event_let_loose((CUevent)*handle);
	return CUDA_SUCCESS;
}

static CUresult device_to_remote(const struct visitor *visitor, CUdevice *ordinal)
{
	return route_device(&(struct route){ .host = (struct host *)host_of(visitor) }, ordinal);
}

CUresult route_out_array(const struct route *route, const struct array *array)
{
	struct translator translator = { { check_handle, device_to_remote, NULL }, route->host };

	return visit_array(array, &translator.visitor);
}

CUresult route_out(const struct route *route, void *value, visit_fn *visit)
{
	return route_out_array(route,
			       &(struct array){ .items = value, .count = 1, .visit = visit });
}

static CUresult keep_handle(const struct visitor *visitor, enum handle_kind kind, uint64_t *handle)
{
	return CUDA_SUCCESS;
}

static CUresult device_to_ordinal(const struct visitor *visitor, CUdevice *remote)
{
	*remote = device_from_remote(host_of(visitor), *remote);
	return CUDA_SUCCESS;
}

void route_in_array(const struct route *route, const struct array *array)
{
	struct translator translator = { { keep_handle, device_to_ordinal, NULL }, route->host };

	visit_array(array, &translator.visitor);
}

void route_in(const struct route *route, void *value, visit_fn *visit)
{
	route_in_array(route, &(struct array){ .items = value, .count = 1, .visit = visit });
}
