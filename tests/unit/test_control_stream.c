// SPDX-License-Identifier: MIT
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "link/stream.h"

#define PATTERN_SIZE (24 * MIB)

struct end {
	int fd;
	bool server;
	uint8_t psk[VGPU_PSK_SIZE];
	struct vgpu_link *link;
	int result;
};

/* Moves the pattern's first @total bytes, in random pieces of under 2^@scale bytes. */
struct flow {
	struct vgpu_link *link;
	size_t total;
	unsigned int scale;
	unsigned int seed;
	int result;
	pthread_t thread;
};

static struct end ends[2];
static char pattern[PATTERN_SIZE];

static void *shake_hands(void *argument)
{
	struct end *end = argument;

	end->result = vgpu_tls_create(end->fd, end->server, end->psk,
				      vgpu_now_ns() + 60 * NSEC_PER_SEC, &end->link);
	return NULL;
}

static void open_sockets(void)
{
	int fds[2];

	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, fds), 0);
	ends[0] = (struct end){ .fd = fds[0] };
	ends[1] = (struct end){ .fd = fds[1], .server = true };
}

static void shake_both(void)
{
	pthread_t server;

	assert_int_equal(pthread_create(&server, NULL, shake_hands, &ends[1]), 0);
	shake_hands(&ends[0]);
	pthread_join(server, NULL);
}

static int open_tcp(void **state)
{
	open_sockets();
	ends[0].link = vgpu_tcp_create(ends[0].fd);
	ends[1].link = vgpu_tcp_create(ends[1].fd);
	return 0;
}

static int open_tls(void **state)
{
	open_sockets();
	shake_both();
	for (int i = 0; i < 2; i++) {
		assert_int_equal(ends[i].result, 0);
		vgpu_tls_keep(ends[i].link);
	}
	return 0;
}

static int close_ends(void **state)
{
	for (int i = 0; i < 2; i++) {
		if (ends[i].link)
			ends[i].link->ops->destroy(ends[i].link);
		else
			close(ends[i].fd);
	}
	return 0;
}

static size_t next_length(struct flow *flow, size_t done)
{
	size_t limit = (size_t)1 << rand_r(&flow->seed) % (flow->scale + 1);
	size_t length = rand_r(&flow->seed) % limit;

	return MIN(length, flow->total - done);
}

static void *send_flow(void *argument)
{
	struct flow *flow = argument;

	for (size_t done = 0; done < flow->total && !flow->result;) {
		struct iovec parts[4];
		int count = 1 + rand_r(&flow->seed) % 4;

		for (int i = 0; i < count; done += parts[i++].iov_len)
			parts[i] = (struct iovec){ pattern + done, next_length(flow, done) };
		flow->result = flow->link->ops->send(flow->link, parts, count);
	}
	return NULL;
}

static void *receive_flow(void *argument)
{
	struct flow *flow = argument;
	char *buffer = malloc((size_t)1 << flow->scale);

	for (size_t done = 0, length; done < flow->total && !flow->result; done += length) {
		length = next_length(flow, done);
		flow->result = flow->link->ops->receive(flow->link, buffer, length);
		if (!flow->result && memcmp(buffer, pattern + done, length))
			flow->result = -EILSEQ;
	}
	/* Lets the sender go. */
	if (flow->result)
		flow->link->ops->shutdown(flow->link);
	free(buffer);
	return NULL;
}

static void flow_start(struct flow *flow, void *(*run)(void *), int end, size_t total,
		       unsigned int scale)
{
	static unsigned int seed;

	*flow = (struct flow){
		.link = ends[end].link, .total = total, .scale = scale, .seed = ++seed
	};
	assert_int_equal(pthread_create(&flow->thread, NULL, run, flow), 0);
}

static int flow_finish(struct flow *flow)
{
	pthread_join(flow->thread, NULL);
	return flow->result;
}

static void exchange(size_t total, unsigned int scale)
{
	struct flow flows[4];
	int result = 0;

	for (int i = 0; i < 4; i++)
		flow_start(&flows[i], i < 2 ? receive_flow : send_flow, i % 2, total, scale);
	for (int i = 0; i < 4; i++)
		result = flow_finish(&flows[i]) ?: result;
	assert_int_equal(result, 0);
}

static void any_pieces_cross_both_ways_at_once(void **state)
{
	exchange(PATTERN_SIZE, 20);
}

/* Over TLS these are more records than one traffic key protects. */
static void many_small_messages_cross(void **state)
{
	exchange(256 * KIB, 3);
}

static void on_alarm(int number)
{
}

static void signals_disturb_nothing(void **state)
{
	const struct itimerval often = { .it_interval.tv_usec = 500, .it_value.tv_usec = 500 };
	const struct sigaction action = { .sa_handler = on_alarm };
	struct flow sender, receiver;
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGALRM);
	sigaction(SIGALRM, &action, NULL);
	flow_start(&receiver, receive_flow, 1, PATTERN_SIZE, 22);
	flow_start(&sender, send_flow, 0, PATTERN_SIZE, 22);
	pthread_sigmask(SIG_BLOCK, &set, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	flow_finish(&sender);
	flow_finish(&receiver);
	setitimer(ITIMER_REAL, &(struct itimerval){ 0 }, NULL);
	pthread_sigmask(SIG_UNBLOCK, &set, NULL);

	assert_int_equal(sender.result, 0);
	assert_int_equal(receiver.result, 0);
}

static void shutdown_fails_blocked_and_later_calls(void **state)
{
	struct vgpu_link *link = ends[0].link;
	struct flow sender, receiver;
	char byte;

	flow_start(&sender, send_flow, 0, PATTERN_SIZE, 20);
	flow_start(&receiver, receive_flow, 0, PATTERN_SIZE, 20);
	usleep(20000);
	link->ops->shutdown(link);
	link->ops->shutdown(link);

	assert_true(flow_finish(&sender) < 0);
	assert_true(flow_finish(&receiver) < 0);
	assert_true(link->ops->receive(link, &byte, 1) < 0);
	assert_true(link->ops->send(link, &(struct iovec){ pattern, 1 }, 1) < 0);
}

static void a_closed_peer_is_an_error_and_no_signal(void **state)
{
	struct vgpu_link *link = ends[0].link;
	char byte;

	ends[1].link->ops->abandon(ends[1].link);
	assert_int_equal(link->ops->send(link, &(struct iovec){ pattern, 1 }, 1), -EPIPE);
	assert_int_equal(link->ops->receive(link, &byte, 1), -ECONNRESET);
}

static void a_child_that_abandons_a_link_leaves_it_working(void **state)
{
	pid_t child = fork();

	if (!child) {
		ends[0].link->ops->abandon(ends[0].link);
		_exit(0);
	}
	assert_int_equal(waitpid(child, NULL, 0), child);
	exchange(MIB, 16);
}

static void tls_needs_the_same_secret(void **state)
{
	open_sockets();
	ends[1].psk[31] = 1;
	shake_both();
	assert_int_equal(ends[0].result, -EPROTO);
	assert_int_equal(ends[1].result, -EPROTO);
}

static void tls_gives_up_on_a_silent_peer(void **state)
{
	open_sockets();
	assert_int_equal(vgpu_tls_create(ends[0].fd, false, ends[0].psk,
					 vgpu_now_ns() + 20 * NSEC_PER_MSEC, &ends[0].link),
			 -ETIMEDOUT);
}

static void tls_refuses_bytes_that_its_peer_did_not_seal(void **state)
{
	const char record[5 + 32] = { 23, 3, 3, 0, 32 };
	char byte;

	assert_int_equal(write(ends[0].fd, record, sizeof(record)), sizeof(record));
	assert_int_equal(ends[1].link->ops->receive(ends[1].link, &byte, 1), -EPROTO);
}

static void dropping_tls_loses_no_byte_that_follows(void **state)
{
	char text[8] = "";

	open_sockets();
	shake_both();
	assert_int_equal(ends[1].link->ops->send(ends[1].link, &(struct iovec){ "last", 4 }, 1), 0);
	ends[1].link = vgpu_tcp_create(vgpu_tls_drop(ends[1].link));
	assert_int_equal(ends[1].link->ops->send(ends[1].link, &(struct iovec){ "raw", 3 }, 1), 0);
	ends[1].link->ops->shutdown(ends[1].link);

	assert_int_equal(ends[0].link->ops->receive(ends[0].link, text, 4), 0);
	ends[0].link = vgpu_tcp_create(vgpu_tls_drop(ends[0].link));
	assert_int_equal(ends[0].link->ops->receive(ends[0].link, text + 4, 3), 0);
	assert_string_equal(text, "lastraw");
}

#define ON_LINK(name, test, setup) ((struct CMUnitTest){ name, test, setup, close_ends, NULL })
#define ON_BOTH_LINKS(test)                                                                        \
	ON_LINK("tcp: " #test, test, open_tcp), ON_LINK("tls: " #test, test, open_tls)

int main(void)
{
	const struct CMUnitTest tests[] = {
		ON_BOTH_LINKS(any_pieces_cross_both_ways_at_once),
		ON_BOTH_LINKS(many_small_messages_cross),
		ON_BOTH_LINKS(signals_disturb_nothing),
		ON_BOTH_LINKS(shutdown_fails_blocked_and_later_calls),
		ON_BOTH_LINKS(a_closed_peer_is_an_error_and_no_signal),
		ON_BOTH_LINKS(a_child_that_abandons_a_link_leaves_it_working),
		cmocka_unit_test_teardown(tls_needs_the_same_secret, close_ends),
		cmocka_unit_test_teardown(tls_gives_up_on_a_silent_peer, close_ends),
		cmocka_unit_test_setup_teardown(tls_refuses_bytes_that_its_peer_did_not_seal,
						open_tls, close_ends),
		cmocka_unit_test_teardown(dropping_tls_loses_no_byte_that_follows, close_ends),
	};
	unsigned int seed = 1;

	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = rand_r(&seed) >> 8;
	signal(SIGPIPE, SIG_DFL);
	return vgpu_crypto_start() || cmocka_run_group_tests(tests, NULL, NULL);
}
