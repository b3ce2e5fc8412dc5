// SPDX-License-Identifier: MIT
/* A listening worker takes the holder of the ticket, once, and nobody else. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/util.h"
#include "link/peer.h"

#define PATIENCE_NS (60 * NSEC_PER_SEC)

static struct door {
	struct vgpu_peer_ticket ticket;
	struct vgpu_endpoint endpoint;
	uint64_t deadline;
	int listener;
	pthread_t thread;
	struct vgpu_link *link;
} door;

static void *keep_door(void *unused)
{
	door.link = vgpu_peer_accept(door.listener, &door.ticket, door.deadline);
	return NULL;
}

static void open_door(const char *host, uint64_t open_ns)
{
	struct sockaddr_storage address;
	struct vgpu_error error;

	door = (struct door){ .deadline = vgpu_now_ns() + open_ns };
	assert_int_equal(getentropy(&door.ticket, sizeof(door.ticket)), 0);
	assert_int_equal(vgpu_peer_address_parse(host, &address), 0);
	door.listener = vgpu_peer_listen(&address, &error);
	assert_true(door.listener >= 0);
	vgpu_address_to_endpoint(&address, &door.endpoint);
	assert_in_range(door.endpoint.port, VGPU_PEER_PORT_MIN, VGPU_PEER_PORT_MAX);
	assert_int_equal(pthread_create(&door.thread, NULL, keep_door, NULL), 0);
}

static struct vgpu_link *show(const struct vgpu_peer_ticket *ticket)
{
	uint64_t deadline = vgpu_now_ns() + PATIENCE_NS;
	struct vgpu_error error;

	return vgpu_peer_connect(&door.endpoint, ticket, deadline, deadline, &error);
}

static int visit(const void *bytes, size_t size)
{
	struct vgpu_error error;
	int fd = vgpu_socket_connect(&door.endpoint, vgpu_now_ns() + PATIENCE_NS, &error);

	assert_true(fd >= 0);
	assert_int_equal(write(fd, bytes, size), size);
	return fd;
}

static void expect_turned_away(int fd)
{
	char byte;

	assert_true(read(fd, &byte, 1) <= 0);
	vgpu_descriptor_close(fd);
}

static void strangers_hear_nothing_and_keep_nobody_out(void **state)
{
	struct vgpu_peer_ticket wrong;
	struct vgpu_link *link;
	char word[6] = "";
	int silent[32];

	open_door("127.0.0.1", PATIENCE_NS);
	for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
		silent[i] = visit("", 0);
	expect_turned_away(visit("GET / HTTP/1.1\r\n\r\n", 18));
	expect_turned_away(visit(door.ticket.knock, sizeof(door.ticket.knock) - 1));
	for (size_t i = 0; i < sizeof(wrong.knock); i++) {
		wrong = door.ticket;
		wrong.knock[i] ^= 1;
		assert_null(show(&wrong));
	}

	link = show(&door.ticket);
	pthread_join(door.thread, NULL);
	assert_non_null(link);
	assert_non_null(door.link);
	assert_int_equal(link->ops->send(link, &(struct iovec){ "hello", 5 }, 1), 0);
	assert_int_equal(door.link->ops->receive(door.link, word, 5), 0);
	assert_string_equal(word, "hello");

	link->ops->destroy(link);
	door.link->ops->destroy(door.link);
	for (size_t i = 0; i < ARRAY_SIZE(silent); i++)
		vgpu_descriptor_close(silent[i]);
}

static void a_ticket_works_once(void **state)
{
	struct vgpu_link *link;

	open_door("127.0.0.1", PATIENCE_NS);
	link = show(&door.ticket);
	pthread_join(door.thread, NULL);
	assert_non_null(link);
	assert_null(show(&door.ticket));
	link->ops->destroy(link);
	door.link->ops->destroy(door.link);
}

static void the_knock_alone_opens_nothing(void **state)
{
	struct vgpu_peer_ticket overheard;

	open_door("127.0.0.1", PATIENCE_NS);
	overheard = door.ticket;
	overheard.psk[0] ^= 1;
	assert_null(show(&overheard));
	pthread_join(door.thread, NULL);
	assert_null(door.link);
}

static void a_ticket_expires(void **state)
{
	open_door("127.0.0.1", NSEC_PER_MSEC);
	pthread_join(door.thread, NULL);
	assert_null(door.link);
	assert_null(show(&door.ticket));
}

static void only_addresses_in_numbers_are_taken(void **state)
{
	static const char *const bad[] = { "", "localhost", "10.1", "10.0.0.1:80", "[::1]", "::g" };
	struct sockaddr_storage address;
	struct vgpu_endpoint endpoint;

	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_int_equal(vgpu_peer_address_parse(bad[i], &address), -1);
	assert_int_equal(vgpu_peer_address_parse(" FD00::A\r\n", &address), 0);
	vgpu_address_to_endpoint(&address, &endpoint);
	assert_string_equal(endpoint.host, "fd00::a");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(strangers_hear_nothing_and_keep_nobody_out),
		cmocka_unit_test(a_ticket_works_once),
		cmocka_unit_test(the_knock_alone_opens_nothing),
		cmocka_unit_test(a_ticket_expires),
		cmocka_unit_test(only_addresses_in_numbers_are_taken),
	};

	return vgpu_crypto_start() ?: cmocka_run_group_tests(tests, NULL, NULL);
}
