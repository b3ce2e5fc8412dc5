// SPDX-License-Identifier: MIT
/* GPUs of one host may reach each other's memory; those of two hosts never do. */
#include "api/remote.h"

CUresult cuDeviceCanAccessPeer(int *can, CUdevice ordinal, CUdevice peer_ordinal)
{
	struct device *device, *peer;
	CUresult result = device_find(ordinal, &device) ?:
			  device_find(peer_ordinal, &peer) ?:
			  give(can, 0);

	if (result || device->host != peer->host)
		return result;
	return remote_cuDeviceCanAccessPeer(&(struct route){ .host = device->host }, can,
					    device->remote, peer->remote);
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attribute, CUdevice ordinal,
				 CUdevice peer_ordinal)
{
	struct device *device, *peer;
	CUresult result = library_ready() ?:
			  require(value) ?:
			  device_find(ordinal, &device) ?:
			  device_find(peer_ordinal, &peer) ?:
			  (device == peer ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS) ?:
			  require(attribute && attribute <= CU_DEVICE_P2P_ATTRIBUTE_ONLY_PARTIAL_NATIVE_ATOMIC_SUPPORTED) ?:
			  give(value, 0);

	if (result || device->host != peer->host)
		return result;
	return remote_cuDeviceGetP2PAttribute(&(struct route){ .host = device->host }, value,
					      attribute, device->remote, peer->remote);
}

static CUresult deny_atomics(unsigned int *capabilities, const CUatomicOperation *operations,
			     unsigned int count)
{
	CUresult result = require(capabilities && operations && count);

	for (unsigned int i = 0; i < count && !result; i++) {
		capabilities[i] = 0;
		result = require((unsigned int)operations[i] < CU_ATOMIC_OPERATION_MAX);
	}
	return result;
}

CUresult cuDeviceGetHostAtomicCapabilities(unsigned int *capabilities,
					   const CUatomicOperation *operations, unsigned int count,
					   CUdevice ordinal)
{
	struct device *device;

	return device_find(ordinal, &device) ?: deny_atomics(capabilities, operations, count);
}

CUresult cuDeviceGetP2PAtomicCapabilities(unsigned int *capabilities,
					  const CUatomicOperation *operations, unsigned int count,
					  CUdevice ordinal, CUdevice peer_ordinal)
{
	struct device *device, *peer;
	CUresult result = device_find(ordinal, &device) ?:
			  device_find(peer_ordinal, &peer) ?:
			  deny_atomics(capabilities, operations, count);

	if (result || device->host != peer->host)
		return result;
	return remote_cuDeviceGetP2PAtomicCapabilities(&(struct route){ .host = device->host },
						       capabilities, operations, count,
						       device->remote, peer->remote);
}

static CUresult route_to_peer(struct route *route, CUcontext peer, CUresult if_elsewhere)
{
	struct route peer_route = {};
	CUresult result =
		route_current(route)
			?: (peer ? route_context(&peer_route, &peer) : CUDA_ERROR_INVALID_CONTEXT);

	return !result && peer_route.host != route->host ? if_elsewhere : result;
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned int flags)
{
	struct route route = {};

	return route_to_peer(&route, peer, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
		       ?: remote_cuCtxEnablePeerAccess(&route, peer, flags);
}

CUresult cuCtxDisablePeerAccess(CUcontext peer)
{
	struct route route = {};

	return route_to_peer(&route, peer, CUDA_ERROR_PEER_ACCESS_NOT_ENABLED)
		       ?: remote_cuCtxDisablePeerAccess(&route, peer);
}
