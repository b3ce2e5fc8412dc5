/* SPDX-License-Identifier: MIT */
/* The answer that a runtime wants at start-up: HMAC-MD2 of facts about its own process. */
#ifndef VGPU_PRIVATE_PROOF_H
#define VGPU_PRIVATE_PROOF_H

#include <cuda.h>
#include <stdint.h>

#define VGPU_PROOF_SIZE 16

struct vgpu_proof_device {
	CUuuid uuid;
	int pci_domain;
	int pci_bus;
	int pci_device;
};

struct vgpu_proof_message {
	int driver_version;
	uint32_t runtime_version;
	uint32_t process;
	uint32_t thread;
	uint64_t runtime_table;
	uint64_t proof_table;
	uint64_t proof_function;
	uint64_t time;
	struct vgpu_proof_device devices[];
};

void vgpu_proof_compute(const struct vgpu_proof_message *message, size_t device_count,
			uint8_t proof[VGPU_PROOF_SIZE]);

#endif
