// SPDX-License-Identifier: MIT
#include "link/rdma_choice.h"

#include <string.h>

#include "link/text.h"

static bool parse_device(const char *text, struct vgpu_rdma_choice *choice)
{
	char copy[2 * sizeof(choice->device)], *rest = copy;
	const char *device, *port;

	if (vgpu_trim(text, strlen(text), copy, sizeof(copy)))
		return false;
	device = strsep(&rest, ":");
	port = strsep(&rest, ":");
	choice->port = 0;
	choice->has_gid = rest;
	return !vgpu_trim(device, strlen(device), choice->device, sizeof(choice->device)) &&
	       choice->device[0] && !strpbrk(choice->device, "/, ") &&
	       (!port || (!vgpu_number_parse(port, UINT8_MAX, &choice->port) && choice->port)) &&
	       (!rest || !vgpu_number_parse(rest, UINT16_MAX, &choice->gid));
}

int vgpu_rdma_parse_device(const char *text, struct vgpu_rdma_choice *choice,
			   struct vgpu_error *error)
{
	if (parse_device(text, choice))
		return 0;
	return vgpu_fail(
		error,
		"\"%.100s\" names no RDMA device; write DEVICE[:PORT[:GID]], as in mlx5_0 or mlx5_0:1:3",
		text);
}

int vgpu_rdma_parse_tos(const char *text, struct vgpu_rdma_choice *choice, struct vgpu_error *error)
{
	uint32_t value;

	if (vgpu_number_parse(text, UINT8_MAX, &value))
		return vgpu_fail(
			error,
			"\"%.100s\" is not a type of service; give a decimal number up to 255, which is four times the DSCP",
			text);
	choice->tos = (struct vgpu_rdma_tos){ true, value };
	return 0;
}

int vgpu_rdma_choice_read(struct vgpu_rdma_choice *choice, struct vgpu_error *error)
{
	const char *device = vgpu_variable("VGPU_RDMA_DEVICE");
	const char *tos = vgpu_variable("VGPU_RDMA_TOS");

	*choice = (struct vgpu_rdma_choice){ 0 };
	if (device && vgpu_rdma_parse_device(device, choice, error))
		return -1;
	return tos ? vgpu_rdma_parse_tos(tos, choice, error) : 0;
}
