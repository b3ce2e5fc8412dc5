// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "link/key.h"
#include "link/target.h"
#include "link/text.h"

#define DIGITS "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
#define KEY "vgpu-key-1:" DIGITS
#define UUID "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f"
#define ROUNDS 20000

struct refusal {
	const char *text, *cause;
};

static unsigned int seed = 1;
static struct vgpu_error error;

static unsigned int pick(unsigned int count)
{
	return rand_r(&seed) % count;
}

static void assert_cause(const struct refusal *refusal)
{
	if (!strstr(error.text, refusal->cause) || !strstr(error.text, "; "))
		fail_msg("\"%s\" gave: %s", refusal->text, error.text);
}

static void assert_is_the_key(const char *text)
{
	struct vgpu_key key;

	if (vgpu_key_parse(text, strlen(text), "key", &key, &error))
		fail_msg("\"%s\" gave: %s", text, error.text);
	for (size_t i = 0; i < sizeof(key.bytes); i++)
		assert_int_equal(key.bytes[i], i);
}

static void a_copied_key_is_the_same_key(void **state)
{
	assert_is_the_key(KEY);
	assert_is_the_key(KEY "\r\n");
	assert_is_the_key("\xef\xbb\xbf" KEY "\n");
	assert_is_the_key("# node1\r" KEY " # since May\n\n");

	for (int round = 0; round < ROUNDS; round++) {
		char text[3 * sizeof(KEY)] = "", *end = text;

		for (const char *c = KEY; *c; c++) {
			*end++ = pick(2) ? *c : toupper(*c);
			if (!pick(16))
				*end++ = " \t\r\n"[pick(4)];
		}
		assert_is_the_key(text);
	}
}

static void a_bad_key_is_explained(void **state)
{
	static const struct refusal refusals[] = {
		{ "", "not a vgpu key" },
		{ DIGITS, "not a vgpu key" },
		{ "vgpu-key-2:" DIGITS, "upgrade" },
		{ "vgpu-key-1:", "damaged" },
		{ KEY "0", "damaged" },
		{ KEY "\n" KEY, "damaged" },
		{ "vgpu-key-1:0x" DIGITS, "damaged" },
	};
	static char huge[5000];
	struct vgpu_key key;

	for (const struct refusal *it = refusals; it < refusals + ARRAY_SIZE(refusals); it++) {
		assert_int_equal(vgpu_key_parse(it->text, strlen(it->text), "key", &key, &error),
				 -1);
		assert_cause(it);
		assert_null(strstr(error.text, "0a0b0c"));
	}
	for (size_t length = 0; length < strlen(KEY); length++)
		assert_int_equal(vgpu_key_parse(KEY, length, "key", &key, &error), -1);

	assert_int_equal(vgpu_key_parse("\xff\xfev\0g\0", 6, "key", &key, &error), -1);
	assert_non_null(strstr(error.text, "UTF-16"));
	assert_int_equal(vgpu_key_parse(huge, sizeof(huge), "key", &key, &error), -1);
	assert_non_null(strstr(error.text, "too long"));
}

/* The usual spelling of @target. */
static const char *spell(const struct vgpu_target *target, char text[400])
{
	char gpu[VGPU_UUID_TEXT_SIZE] = "all";

	if (target->selector.kind == VGPU_SELECT_UUID)
		vgpu_uuid_format(target->selector.uuid, gpu);
	if (target->selector.kind == VGPU_SELECT_ORDINAL)
		snprintf(gpu, sizeof(gpu), "%u", target->selector.ordinal);
	snprintf(text, 400, "%s:%s", target->endpoint.name, gpu);
	return text;
}

static void assert_next(const char **list, const char *expected)
{
	struct vgpu_target target;
	char text[400];

	if (vgpu_target_next(list, &target, &error) != 1)
		fail_msg("instead of %s: %s", expected, error.text);
	assert_string_equal(spell(&target, text), expected);
}

static void targets_are_read_as_typed(void **state)
{
	const char *list = " node1:0, node1 : 7000 : 63\r\n\n10.0.0.1:ALL,,[::1]:1,"
			   "[fe80::1%eth0]:9:" UUID ",n:000102030405060708090A0B0C0D0E0F,\n";
	struct vgpu_target target;

	assert_next(&list, "node1:8478:0");
	assert_next(&list, "node1:7000:63");
	assert_next(&list, "10.0.0.1:8478:all");
	assert_next(&list, "[::1]:8478:1");
	assert_next(&list, "[fe80::1%eth0]:9:" UUID);
	assert_next(&list, "n:8478:" UUID);
	assert_int_equal(vgpu_target_next(&list, &target, &error), 0);
}

static void a_bad_target_is_explained(void **state)
{
	static const struct refusal refusals[] = {
		{ "node1", "GPU is missing" },
		{ "[::1]", "GPU is missing" },
		{ "node1:8478", "if it is the port" },
		{ "node1:", "ordinal" },
		{ "node1:-1", "ordinal" },
		{ "node1:0x1", "ordinal" },
		{ "node1:GPU-0001", "whole UUID" },
		{ "node1:4294967296", "ordinal" },
		{ ":0", "host is missing" },
		{ "::1:0", "brackets" },
		{ "[::1:0", "brackets" },
		{ "[node1]:0", "brackets" },
		{ "[::1]x:0", "port" },
		{ "node1:0:0", "port" },
		{ "node1:65536:0", "port" },
		{ "node1::0", "port" },
		{ "a:0 b:0", "port" },
		{ "me@node1:0", "letters" },
		{ "tcp://node1:0", "URL" },
	};
	struct vgpu_target target;
	char huge[2000] = "";
	const char *list;

	for (const struct refusal *it = refusals; it < refusals + ARRAY_SIZE(refusals); it++) {
		list = it->text;
		assert_int_equal(vgpu_target_next(&list, &target, &error), -1);
		assert_cause(it);
	}
	list = memset(huge, 'a', sizeof(huge) - 1);
	assert_int_equal(vgpu_target_next(&list, &target, &error), -1);
	assert_cause(&(struct refusal){ huge, "too long" });
}

static void any_text_is_refused_or_has_a_stable_meaning(void **state)
{
	static const char *const pieces[] = { ":", ":", ":", "[", "]", "::1", "%",  "0",    "7",
					      "a", ".", " ", ",", "-", "all", UUID, "\xff", "\n" };
	int accepted = 0;

	for (int round = 0; round < 5 * ROUNDS; round++) {
		char text[400] = "", spelled[400], *end = text;
		const char *list = text;
		struct vgpu_target target;
		int found;

		for (unsigned int count = 1 + pick(8); count; count--)
			end = stpcpy(end, pieces[pick(ARRAY_SIZE(pieces))]);
		error.text[0] = '\0';
		found = vgpu_target_next(&list, &target, &error);
		if (found < 0)
			assert_cause(&(struct refusal){ text, "names no GPU" });
		if (found <= 0)
			continue;
		list = spell(&target, spelled);
		assert_next(&list, spelled);
		accepted++;
	}
	assert_true(accepted > 100);
}

static void links_are_named_in_any_case(void **state)
{
	enum vgpu_link_kind link;

	assert_int_equal(vgpu_link_parse(" TCP\r", &link, &error), 0);
	assert_int_equal(link, VGPU_LINK_TCP);
	assert_int_equal(vgpu_link_parse(NULL, &link, &error), 0);
	assert_int_equal(link, VGPU_LINK_AUTO);
	assert_int_equal(vgpu_link_parse("tcpx", &link, &error), -1);
	assert_int_equal(vgpu_link_parse("tls and more", &link, &error), -1);
	assert_int_equal(vgpu_link_parse("", &link, &error), -1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_copied_key_is_the_same_key),
		cmocka_unit_test(a_bad_key_is_explained),
		cmocka_unit_test(targets_are_read_as_typed),
		cmocka_unit_test(a_bad_target_is_explained),
		cmocka_unit_test(any_text_is_refused_or_has_a_stable_meaning),
		cmocka_unit_test(links_are_named_in_any_case),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
