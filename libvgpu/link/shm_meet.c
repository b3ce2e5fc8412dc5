// SPDX-License-Identifier: MIT
/*
 * The worker's token names the socket, and the client's token opens it. The socket is in /dev/shm
 * because containers that use a GPU together share that already, and need not share a network.
 */
#include <errno.h>
#include <openssl/crypto.h>
#include <poll.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/util.h"
#include "link/shm.h"
#include "link/socket.h"
#include "link/text.h"

#define NAME_PREFIX "/dev/shm/vgpu-"
/* For whoever connects to show the token, so that a stranger cannot hold the door for long. */
#define TOKEN_NS (2 * NSEC_PER_SEC)

struct handover {
	struct msghdr message;
	struct iovec part;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(VGPU_SHM_FILES * sizeof(int))];
};

static struct sockaddr_un address_of(const struct vgpu_rdma_offer *offer)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX, .sun_path = NAME_PREFIX };

	vgpu_hex_format(offer->worker_token, VGPU_TOKEN_SIZE,
			address.sun_path + strlen(NAME_PREFIX));
	return address;
}

static struct cmsghdr *prepare(struct handover *handover)
{
	*handover = (struct handover){
		.message = { .msg_iov = &handover->part,
			     .msg_iovlen = 1,
			     .msg_control = handover->control,
			     .msg_controllen = sizeof(handover->control) },
		.part = { &handover->byte, 1 },
	};
	return (struct cmsghdr *)handover->control;
}

int vgpu_shm_listen(struct vgpu_rdma_offer *offer, struct vgpu_error *error)
{
	struct sockaddr_un address;
	int fd;

	if (getrandom(offer, sizeof(*offer), 0) != sizeof(*offer))
		return vgpu_fail(error, "cannot get random bytes: %m");
	offer->port = 0;
	address = address_of(offer);
	fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd >= 0 && !bind(fd, (struct sockaddr *)&address, sizeof(address)) &&
	    !chmod(address.sun_path, 0666) && !listen(fd, SOMAXCONN))
		return fd;
	vgpu_fail(error, "cannot listen in /dev/shm: %m; let vgpud write there");
	if (fd >= 0)
		close(fd);
	return -1;
}

void vgpu_shm_close(int listener, const struct vgpu_rdma_offer *offer)
{
	struct sockaddr_un address = address_of(offer);

	unlink(address.sun_path);
	close(listener);
}

static bool has_visitor(int listener, int handshake, uint64_t deadline)
{
	struct pollfd news[] = { { .fd = listener, .events = POLLIN },
				 { .fd = handshake, .events = POLLIN } };
	uint64_t now = vgpu_now_ns();
	struct timespec left = vgpu_timespec(deadline - now);

	return now < deadline && ppoll(news, ARRAY_SIZE(news), &left, NULL) > 0 && !news[1].revents;
}

static int accept_holder(int listener, int handshake, const uint8_t *token, uint64_t deadline)
{
	while (has_visitor(listener, handshake, deadline)) {
		int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
		uint8_t shown[VGPU_TOKEN_SIZE];

		if (fd < 0)
			return -1;
		if (!vgpu_socket_receive(fd, shown, sizeof(shown), vgpu_now_ns() + TOKEN_NS) &&
		    !CRYPTO_memcmp(shown, token, sizeof(shown)))
			return fd;
		close(fd);
	}
	return -1;
}

static struct vgpu_link *hand_over(int fd)
{
	struct handover handover;
	struct cmsghdr *rights = prepare(&handover);
	int files[VGPU_SHM_FILES];
	struct vgpu_link *link;

	if (vgpu_shm_create_files(files)) {
		close(fd);
		return NULL;
	}
	*rights = (struct cmsghdr){ CMSG_LEN(sizeof(files)), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(rights), files, sizeof(files));
	link = vgpu_shm_create(files, fd, true);
	/* If this fails, the client has gone, and the link's first use says so. */
	if (link)
		sendmsg(fd, &handover.message, MSG_NOSIGNAL);
	return link;
}

struct vgpu_link *vgpu_shm_accept(int listener, const struct vgpu_rdma_offer *offer, int handshake,
				  uint64_t deadline, struct vgpu_error *error)
{
	int fd = accept_holder(listener, handshake, offer->client_token, deadline);
	struct vgpu_link *link = NULL;

	vgpu_shm_close(listener, offer);
	if (fd < 0)
		vgpu_fail(error, "it did not come to the socket in /dev/shm");
	else if (!(link = hand_over(fd)))
		vgpu_fail(error, "cannot make shared memory: %m");
	return link;
}

static int take_over(int fd, const struct vgpu_rdma_offer *offer, uint64_t deadline,
		     int files[VGPU_SHM_FILES])
{
	struct iovec token = { (void *)offer->client_token, VGPU_TOKEN_SIZE };
	struct handover handover;
	struct cmsghdr *rights = prepare(&handover);
	int result =
		vgpu_socket_send(fd, &token, 1, deadline) ?: vgpu_socket_wait(fd, POLLIN, deadline);

	if (result)
		return result;
	if (recvmsg(fd, &handover.message, MSG_CMSG_CLOEXEC) != 1)
		return -ECONNRESET;
	if (rights->cmsg_len != CMSG_LEN(VGPU_SHM_FILES * sizeof(int)))
		return -EMFILE;
	memcpy(files, CMSG_DATA(rights), VGPU_SHM_FILES * sizeof(int));
	for (int i = 0; i < VGPU_SHM_FILES; i++) {
		files[i] = vgpu_descriptor_keep(files[i]);
		if (files[i] < 0)
			result = -EMFILE;
	}
	for (int i = 0; result && i < VGPU_SHM_FILES; i++)
		vgpu_descriptor_close(files[i]);
	return result;
}

struct vgpu_link *vgpu_shm_connect(const struct vgpu_rdma_offer *offer, const char *host,
				   uint64_t deadline, struct vgpu_error *error)
{
	struct sockaddr_un address = address_of(offer);
	int fd = vgpu_descriptor_keep(
		socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	struct vgpu_link *link = NULL;
	int files[VGPU_SHM_FILES];
	int result = fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof(address))
			     ? -errno
			     : take_over(fd, offer, deadline, files);

	if (!result)
		link = vgpu_shm_create(files, fd, false);
	else
		vgpu_descriptor_close(fd);

	if (result == -ENOENT)
		vgpu_fail(
			error,
			"%s does not share this /dev/shm, as the shm link needs; share it with the container, or choose tls or tcp",
			host);
	else if (!link)
		vgpu_fail(error, "cannot share memory with %s: %s; choose tls or tcp", host,
			  strerror(result ? -result : ENOMEM));
	return link;
}
