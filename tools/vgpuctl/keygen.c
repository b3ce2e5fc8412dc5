// SPDX-License-Identifier: MIT
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "link/key.h"
#include "tools/vgpuctl/commands.h"
#include "tools/vgpuctl/output.h"

int command_keygen(const struct options *options)
{
	const char *path = options->operands[0];
	json_t *result = json_pack("{ss}", "key_file", path);
	int fd;

	if (options->json && !result)
		tool_die(EXIT_USAGE, "JSON cannot hold a name that is not UTF-8; choose another");

	fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd < 0 && errno == EEXIST)
		tool_die(
			EXIT_FAILURE,
			"%s exists, and clients may depend on it; choose another name, or remove it first",
			path);
	if (fd < 0)
		tool_die(
			EXIT_FAILURE,
			"cannot create %s: %m; choose a folder that exists and that you may write to",
			path);
	if (vgpu_key_generate(fd) || fsync(fd) || close(fd)) {
		vgpu_log("cannot write %s: %m; check that its disk has room", path);
		unlink(path);
		return EXIT_FAILURE;
	}

	if (options->json)
		output_json(result);
	json_decref(result);
	return EXIT_SUCCESS;
}
