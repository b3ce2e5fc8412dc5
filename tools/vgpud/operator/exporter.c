// SPDX-License-Identifier: MIT
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/util.h"
#include "exporter.h"
#include "metrics.h"
#include "tools/common/local.h"
#include "tools/common/tool.h"
#include "tools/vgpud/confine/sandbox.h"

#define IDLE_SECONDS 30
#define HEADERS_LIMIT (8 * KIB)
#define STARVED_PAUSE_US 100000

static void on_scrape(struct evhttp_request *request, void *daemon)
{
	json_t *status = local_ask(*(int *)daemon, json_pack("{ss}", "command", "status"));

	if (!status)
		_exit(EXIT_FAILURE);
	metrics_write(evhttp_request_get_output_buffer(request), status);
	json_decref(status);
	evhttp_add_header(evhttp_request_get_output_headers(request), "Content-Type",
			  "text/plain; version=0.0.4; charset=utf-8");
	evhttp_send_reply(request, HTTP_OK, "OK", NULL);
}

/* Out of descriptors, libevent would spin and fill the log. */
static void on_starvation(struct evconnlistener *listener, void *http)
{
	usleep(STARVED_PAUSE_US);
}

static _Noreturn void serve_http(int listener, int daemon)
{
	struct event_base *base = event_base_new();
	struct evhttp *http = base ? evhttp_new(base) : NULL;
	struct evhttp_bound_socket *bound =
		http ? evhttp_accept_socket_with_handle(http, listener) : NULL;

	if (!bound || evhttp_set_cb(http, "/metrics", on_scrape, &daemon))
		_exit(EXIT_FAILURE);
	evconnlistener_set_error_cb(evhttp_bound_socket_get_listener(bound), on_starvation);
	evhttp_set_allowed_methods(http, EVHTTP_REQ_GET);
	evhttp_set_timeout(http, IDLE_SECONDS);
	evhttp_set_max_headers_size(http, HEADERS_LIMIT);
	evhttp_set_max_body_size(http, 0);
	prctl(PR_SET_NAME, "vgpud-metrics");
	event_base_dispatch(base);
	_exit(EXIT_FAILURE);
}

pid_t exporter_start(int listener, bool confined, int *line)
{
	pid_t child = -1;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ||
	    (child = tool_fork(SIGKILL)) < 0)
		tool_die(EXIT_FAILURE, "cannot start the server of metrics: %m");
	close(ends[!child]);
	if (!child) {
		sandbox_enter(confined ? SANDBOX_ALL : 0, NULL);
		serve_http(listener, ends[0]);
	}
	close(listener);
	*line = ends[1];
	return child;
}
