// SPDX-License-Identifier: MIT
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/text.h"

#define SPACE " \t\r\n\v\f"

const char *vgpu_variable(const char *name)
{
	const char *value = secure_getenv(name);

	return value && value[strspn(value, SPACE)] ? value : NULL;
}

/* Not tolower(): the program that loaded us may have set any locale. */
static int lower(char c)
{
	return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c;
}

bool vgpu_has_prefix(const char *text, const char *prefix)
{
	for (; *prefix; text++, prefix++)
		if (lower(*text) != lower(*prefix))
			return false;
	return true;
}

int vgpu_trim(const char *text, size_t length, char *copy, size_t size)
{
	for (; length && strchr(SPACE, *text); length--)
		text++;
	while (length && strchr(SPACE, text[length - 1]))
		length--;
	if (length >= size)
		return -1;
	memcpy(copy, text, length);
	copy[length] = '\0';
	return 0;
}

int vgpu_number_parse(const char *text, uint32_t limit, uint32_t *number)
{
	unsigned long long value;
	char digits[16];

	if (vgpu_trim(text, strlen(text), digits, sizeof(digits)) || !digits[0] ||
	    digits[strspn(digits, "0123456789")])
		return -1;
	value = strtoull(digits, NULL, 10);
	if (value > limit)
		return -1;
	*number = value;
	return 0;
}

int vgpu_hex_parse(const char *text, uint8_t *bytes, size_t count)
{
	if (strspn(text, "0123456789abcdefABCDEF") != 2 * count || text[2 * count])
		return -1;
	for (size_t i = 0; i < count; i++) {
		char pair[] = { text[2 * i], text[2 * i + 1], '\0' };

		bytes[i] = strtoul(pair, NULL, 16);
	}
	return 0;
}

void vgpu_hex_format(const uint8_t *bytes, size_t count, char *text)
{
	for (size_t i = 0; i < count; i++)
		snprintf(text + 2 * i, 3, "%02x", bytes[i]);
}

int vgpu_uuid_parse(const char *text, uint8_t uuid[16])
{
	char digits[33] = "";
	size_t length = 0;

	if (vgpu_has_prefix(text, "GPU-") || vgpu_has_prefix(text, "MIG-"))
		text += strlen("GPU-");
	for (; *text; text++) {
		if (*text == '-')
			continue;
		if (length == sizeof(digits) - 1)
			return -1;
		digits[length++] = *text;
	}
	return vgpu_hex_parse(digits, uuid, 16);
}

const char *vgpu_uuid_format(const uint8_t uuid[16], char text[VGPU_UUID_TEXT_SIZE])
{
	char digits[33];

	vgpu_hex_format(uuid, 16, digits);
	snprintf(text, VGPU_UUID_TEXT_SIZE, "GPU-%.8s-%.4s-%.4s-%.4s-%.12s", digits, digits + 8,
		 digits + 12, digits + 16, digits + 20);
	return text;
}

/* CUDA has no attribute for it, but calls one "NVIDIA A100-SXM4-40GB MIG 1g.5gb". */
const char *vgpu_uuid_format_for(const char *name, const uint8_t uuid[16],
				 char text[VGPU_UUID_TEXT_SIZE])
{
	vgpu_uuid_format(uuid, text);
	if (strstr(name, " MIG "))
		memcpy(text, (char[]){ 'M', 'I', 'G' }, strlen("MIG"));
	return text;
}
