/* SPDX-License-Identifier: MIT */
/*
 * OP_MONITOR, which is all that libnvidia-ml.so.1 sends. It needs no OP_HELLO. The worker is built
 * without nvml.h, so NVML's values travel as the bytes that the host's library wrote.
 * A released number or layout never changes.
 */
#ifndef VGPU_API_MONITOR_H
#define VGPU_API_MONITOR_H

#include "api/operation.h"

/* Only vgpu's libnvidia-ml.so.1 exports this, and a worker must never start that one. */
#define MONITOR_LIBRARY_MARK "nvmlVgpuClientLibrary"

#define READING_TEXT_SIZE 96

/*
 * All that a client may ask of the host's NVML: X(number, function, shape, bytes of output).
 * The shape gives the function's parameters:
 *
 *	SYSTEM_TEXT	(char *, size)
 *	TEXT		(device, char *, size)
 *	VALUE		(device, out *)
 *	VERSIONED	(device, out *), where out starts with a version, which is the argument
 *	PAIR		(device, out *, out *)
 *	SELECTED	(device, argument, out *)
 */
#define FOR_EACH_READING(X)                                                                        \
	X(1, nvmlSystemGetDriverVersion, SYSTEM_TEXT, READING_TEXT_SIZE)                           \
	X(2, nvmlSystemGetNVMLVersion, SYSTEM_TEXT, READING_TEXT_SIZE)                             \
	X(3, nvmlDeviceGetMemoryInfo, VALUE, 24)

#define READING_NUMBER(number, function, shape, size) READ_##function = (number),

enum reading {
	/* Needs no UUID. The reply is that of OP_HELLO. */
	READ_DEVICES = 0,
	FOR_EACH_READING(READING_NUMBER)
};

struct monitor_request {
	CUuuid uuid; /* of a GPU that the client was granted */
	uint32_t reading;
	uint32_t argument;
};

/* The call gives CUDA_ERROR_NOT_SUPPORTED if the host has no source for the reading. */
struct monitor_reply {
	uint32_t result; /* an nvmlReturn_t */
	uint32_t reserved;
	uint8_t value[READING_TEXT_SIZE];
};

#endif
