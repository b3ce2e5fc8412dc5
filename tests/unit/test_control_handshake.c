// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>

#include "link/handshake.h"

static const struct vgpu_key key = { .bytes = "a key for tests" };
static const struct vgpu_greeting greeting = { .nonce = "nonce", .identity = "host" };

static struct vgpu_request request_for_two_gpus(void)
{
	return (struct vgpu_request){
		.magic = htole32(VGPU_HANDSHAKE_MAGIC),
		.version = htole16(VGPU_PROTOCOL_VERSION),
		.count = htole16(2),
		.purpose = htole16(VGPU_PURPOSE_WORK),
		.link = htole16(VGPU_LINK_TLS),
		.entries = { { .kind = htole32(VGPU_SELECT_UUID), .uuid = "first" },
			     { .kind = htole32(VGPU_SELECT_ORDINAL), .ordinal = htole32(1) } },
	};
}

static void sign(struct vgpu_request *request, struct vgpu_proofs *proofs, uint8_t *psk)
{
	assert_int_equal(vgpu_request_prove(&key, &greeting, request, proofs), 0);
	assert_int_equal(vgpu_request_seal(proofs, &greeting, request, psk, request->tag), 0);
}

/* Feeds the host a byte at a time, as a slow network would. */
static enum vgpu_verdict_code judge(const struct vgpu_greeting *sent,
				    const struct vgpu_request *request, uint8_t *psk)
{
	struct vgpu_request received = { 0 };
	enum vgpu_verdict_code code;
	size_t missing;

	for (size_t length = 0;
	     (missing = vgpu_request_check(&key, sent, &received, length, &code, psk)); length++) {
		assert_true(length + missing <= sizeof(received));
		((char *)&received)[length] = ((const char *)request)[length];
	}
	return code;
}

static void both_ends_derive_one_secret(void **state)
{
	uint8_t ours[VGPU_PSK_SIZE], theirs[VGPU_PSK_SIZE];
	struct vgpu_request request = request_for_two_gpus();
	struct vgpu_proofs proofs;

	sign(&request, &proofs, ours);
	assert_int_equal(judge(&greeting, &request, theirs), VGPU_ACCEPTED);
	assert_memory_equal(ours, theirs, sizeof(ours));
}

static void every_bit_of_both_messages_is_signed(void **state)
{
	struct vgpu_request request = request_for_two_gpus();
	uint8_t psk[VGPU_PSK_SIZE];
	struct vgpu_proofs proofs;

	sign(&request, &proofs, psk);
	for (size_t bit = 0; bit < 8 * vgpu_request_size(2); bit++) {
		struct vgpu_request changed = request;

		((uint8_t *)&changed)[bit / 8] ^= 1 << bit % 8;
		assert_int_not_equal(judge(&greeting, &changed, psk), VGPU_ACCEPTED);
	}
	for (size_t bit = 0; bit < 8 * sizeof(greeting); bit++) {
		struct vgpu_greeting changed = greeting;

		((uint8_t *)&changed)[bit / 8] ^= 1 << bit % 8;
		assert_int_equal(judge(&changed, &request, psk), VGPU_REFUSED_KEY);
	}
}

/* The user of a node has that node's proof, and can seal any request with it. */
static void the_proof_of_one_gpu_opens_no_other(void **state)
{
	const struct vgpu_request_entry others[] = {
		{ .kind = htole32(VGPU_SELECT_UUID), .uuid = "second" },
		{ .kind = htole32(VGPU_SELECT_ALL) },
		{ .kind = htole32(VGPU_SELECT_ALL), .uuid = "first" },
		{ .kind = htole32(VGPU_SELECT_ORDINAL) },
		{ .kind = htole32(VGPU_SELECT_ORDINAL), .uuid = "first" },
	};
	struct vgpu_request request = request_for_two_gpus();
	uint8_t psk[VGPU_PSK_SIZE];
	struct vgpu_proofs proofs;

	request.count = htole16(1);
	sign(&request, &proofs, psk);
	assert_int_equal(judge(&greeting, &request, psk), VGPU_ACCEPTED);

	for (size_t i = 0; i < sizeof(others) / sizeof(others[0]); i++) {
		request.entries[0] = others[i];
		assert_int_equal(vgpu_request_seal(&proofs, &greeting, &request, psk, request.tag),
				 0);
		assert_int_not_equal(judge(&greeting, &request, psk), VGPU_ACCEPTED);
	}
}

static void noise_is_never_accepted(void **state)
{
	uint8_t psk[VGPU_PSK_SIZE];
	unsigned int seed = 1;

	for (int round = 0; round < 3000; round++) {
		struct vgpu_request request = request_for_two_gpus();

		request.count = htole16(rand_r(&seed) % (VGPU_MAX_HOST_GPUS + 8));
		for (size_t i = rand_r(&seed) % 100; i < sizeof(request); i++)
			((uint8_t *)&request)[i] = rand_r(&seed);
		assert_int_not_equal(judge(&greeting, &request, psk), VGPU_ACCEPTED);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(both_ends_derive_one_secret),
		cmocka_unit_test(every_bit_of_both_messages_is_signed),
		cmocka_unit_test(the_proof_of_one_gpu_opens_no_other),
		cmocka_unit_test(noise_is_never_accepted),
	};

	return vgpu_crypto_start() || cmocka_run_group_tests(tests, NULL, NULL);
}
