// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include "private/proof.h"

#include <cmocka.h>

static void proof_matches_the_known_vector(void **state)
{
	struct vgpu_proof_message *message = malloc(sizeof(*message) + sizeof(message->devices[0]));
	uint8_t proof[VGPU_PROOF_SIZE];

	*message = (struct vgpu_proof_message){ 13000,	13002,	1234,	5678,
						0x1000, 0x2000, 0x3000, 1700000000 };
	message->devices[0] = (struct vgpu_proof_device){ .pci_bus = 2 };
	for (char i = 0; i < 16; i++)
		message->devices[0].uuid.bytes[(int)i] = i;
	vgpu_proof_compute(message, 1, proof);
	free(message);
	assert_memory_equal(proof,
			    "\xb1\x43\x4a\x8e\x55\x91\xcf\x48\x1a\x98\x99\x4a\x23\x94\xd3\x2a",
			    sizeof(proof));
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(proof_matches_the_known_vector) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
