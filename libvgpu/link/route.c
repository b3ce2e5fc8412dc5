// SPDX-License-Identifier: MIT
#include "link/route.h"

#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <string.h>
#include <unistd.h>

struct message {
	struct nlmsghdr header;
	struct rtmsg route;
	char attributes[1024];
};

static void put(struct message *message, unsigned short type, const void *data, size_t size)
{
	struct rtattr *attribute = (struct rtattr *)((char *)message + message->header.nlmsg_len);

	*attribute = (struct rtattr){ RTA_LENGTH(size), type };
	memcpy(RTA_DATA(attribute), data, size);
	message->header.nlmsg_len += RTA_SPACE(size);
}

/* Returns its length in bits. */
static unsigned char put_address(struct message *message, unsigned short type,
				 const struct sockaddr_storage *address)
{
	const struct sockaddr_in6 *v6 = (const struct sockaddr_in6 *)address;
	const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;

	if (address->ss_family == AF_INET) {
		put(message, type, &v4->sin_addr, sizeof(v4->sin_addr));
		return 32;
	}
	put(message, type, &v6->sin6_addr, sizeof(v6->sin6_addr));
	return 128;
}

/* Replaces the request with the kernel's answer. */
static bool ask_kernel(struct message *message)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	ssize_t length = -1;

	if (fd < 0)
		return false;
	if (send(fd, message, message->header.nlmsg_len, 0) >= 0)
		length = recv(fd, message, sizeof(*message), 0);
	close(fd);
	return length == message->header.nlmsg_len && message->header.nlmsg_type == RTM_NEWROUTE;
}

bool vgpu_route_is_direct(const struct sockaddr_storage *from, const struct sockaddr_storage *to)
{
	struct message message = { .header = { .nlmsg_len = NLMSG_LENGTH(sizeof(message.route)),
					       .nlmsg_type = RTM_GETROUTE,
					       .nlmsg_flags = NLM_F_REQUEST },
				   .route.rtm_family = to->ss_family };
	size_t left;

	message.route.rtm_dst_len = put_address(&message, RTA_DST, to);
	if (from->ss_family == to->ss_family)
		message.route.rtm_src_len = put_address(&message, RTA_SRC, from);
	if (!ask_kernel(&message))
		return false;

	left = RTM_PAYLOAD(&message.header);
	for (struct rtattr *each = RTM_RTA(&message.route); RTA_OK(each, left);
	     each = RTA_NEXT(each, left))
		if (each->rta_type == RTA_GATEWAY || each->rta_type == RTA_VIA ||
		    each->rta_type == RTA_MULTIPATH)
			return false;
	return true;
}
