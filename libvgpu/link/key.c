// SPDX-License-Identifier: MIT
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "link/key.h"
#include "link/text.h"

#define KEY_FAMILY "vgpu-key-"
#define KEY_PREFIX KEY_FAMILY "1:"
#define KEY_FILE_LIMIT 4096
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

const char *vgpu_key_path(const char *option)
{
	const char *variable = vgpu_variable("VGPU_KEY_FILE");

	if (option)
		return option;
	return variable ? variable : VGPU_DEFAULT_KEY_FILE;
}

/* Keeps what an editor, a mailer or a terminal would not have changed. */
static void squeeze(const char *text, size_t length, char *squeezed)
{
	size_t mark = strlen(BYTE_ORDER_MARK);
	bool comment = false;

	for (size_t i = length >= mark && !memcmp(text, BYTE_ORDER_MARK, mark) ? mark : 0;
	     i < length; i++) {
		if (text[i] == '#')
			comment = true;
		else if (text[i] == '\n' || text[i] == '\r')
			comment = false;
		else if (!comment && !isspace((unsigned char)text[i]))
			*squeezed++ = text[i];
	}
	*squeezed = '\0';
}

static int parse_squeezed(const char *text, const char *path, struct vgpu_key *key,
			  struct vgpu_error *error)
{
	if (!vgpu_has_prefix(text, KEY_FAMILY))
		return vgpu_fail(
			error,
			"%s is not a vgpu key, which starts with \"%s\"; copy the GPU host's key file, or make one with \"vgpuctl keygen FILE\"",
			path, KEY_PREFIX);
	if (!vgpu_has_prefix(text, KEY_PREFIX))
		return vgpu_fail(
			error,
			"the key in %s is not of format 1, the only one that vgpu %s reads; upgrade vgpu",
			path, VGPU_VERSION);
	if (vgpu_hex_parse(text + strlen(KEY_PREFIX), key->bytes, sizeof(key->bytes)))
		return vgpu_fail(
			error,
			"the key in %s is damaged: \"%s\" must be followed by %zu hexadecimal digits and nothing else; copy it again",
			path, KEY_PREFIX, 2 * sizeof(key->bytes));
	return 0;
}

int vgpu_key_parse(const char *text, size_t length, const char *path, struct vgpu_key *key,
		   struct vgpu_error *error)
{
	char squeezed[KEY_FILE_LIMIT + 1];
	int result;

	if (length > KEY_FILE_LIMIT)
		return vgpu_fail(
			error,
			"%s is over %d bytes, too long for a vgpu key; name the file that \"vgpuctl keygen\" made",
			path, KEY_FILE_LIMIT);
	if (memchr(text, '\0', length))
		return vgpu_fail(
			error,
			"%s is binary or UTF-16, and a vgpu key is plain text; save it as ASCII or UTF-8",
			path);

	squeeze(text, length, squeezed);
	result = parse_squeezed(squeezed, path, key, error);
	explicit_bzero(squeezed, sizeof(squeezed));
	return result;
}

static int read_key(int fd, const char *path, struct vgpu_key *key, struct vgpu_error *error)
{
	char text[KEY_FILE_LIMIT + 1];
	struct stat status;
	ssize_t length;
	int result;

	if (fstat(fd, &status) || !S_ISREG(status.st_mode))
		return vgpu_fail(
			error,
			"the key %s is not a regular file; name the file that \"vgpuctl keygen\" made",
			path);
	if (status.st_mode & S_IRWXO)
		return vgpu_fail(
			error,
			"the key file %s is open to every user (mode %03o); run \"chmod o= %s\", or give a Kubernetes secret \"defaultMode: 0440\" and its pod an fsGroup",
			path, status.st_mode & ACCESSPERMS, path);

	length = TEMP_FAILURE_RETRY(read(fd, text, sizeof(text)));
	if (length < 0)
		return vgpu_fail(error, "cannot read the key file %s: %m; copy it again", path);
	result = vgpu_key_parse(text, length, path, key, error);
	explicit_bzero(text, sizeof(text));
	return result;
}

int vgpu_key_load(const char *path, struct vgpu_key *key, struct vgpu_error *error)
{
	/* Opening a named pipe would otherwise wait for ever. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	int result;

	if (fd < 0 && errno == EACCES)
		return vgpu_fail(
			error,
			"cannot open the key file %s: %m; join its group (in Kubernetes, set the pod's fsGroup), or use a copy that belongs to you",
			path);
	if (fd < 0)
		return vgpu_fail(
			error,
			"cannot open the key file %s: %m; name the shared key with --key or VGPU_KEY_FILE (\"vgpuctl keygen FILE\" makes one)",
			path);
	result = read_key(fd, path, key, error);
	close(fd);
	return result;
}

int vgpu_key_generate(int fd)
{
	struct vgpu_key key;
	char digits[2 * sizeof(key.bytes) + 1];
	int written;

	if (getentropy(key.bytes, sizeof(key.bytes)))
		return -1;
	vgpu_hex_format(key.bytes, sizeof(key.bytes), digits);
	written = dprintf(fd, KEY_PREFIX "%s\n", digits);
	explicit_bzero(&key, sizeof(key));
	explicit_bzero(digits, sizeof(digits));
	return written < 0 ? -1 : 0;
}
