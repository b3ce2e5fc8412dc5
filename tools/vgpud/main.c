// SPDX-License-Identifier: MIT
#include <errno.h>
#include <netdb.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "link/socket.h"
#include "tools/common/tool.h"
#include "tools/vgpud/lobby.h"

#define STARVED_PAUSE_MS 100
#define SPARE_DESCRIPTORS 32

static const char help[] =
	"Usage: vgpud [--key FILE] [--listen ADDR[:PORT]] [--driver DRIVER] [--quiet]\n"
	"\n"
	"Serves this machine's GPUs to clients that hold the key.\n"
	"\n"
	"  --key FILE            the shared key, from \"vgpuctl keygen\"\n"
	"                        (default: $VGPU_KEY_FILE, or " VGPU_DEFAULT_KEY_FILE ")\n"
	"  --listen ADDR[:PORT]  default: every address, port 8478; port 0 takes a free one\n"
	"  --driver nvidia       NVIDIA's libcuda.so.1 (the default)\n"
	"  --driver cpu[:COUNT]  devices that run kernels on the CPU, to try vgpu without a GPU\n"
	"  --driver PATH         the CUDA driver library at PATH\n"
	"  --quiet               log only refusals and failures\n"
	"  --help, --version\n";

struct options {
	const char *key;
	const char *listen;
	const char *driver;
	bool quiet;
};

static struct options parse_options(int argc, char **argv)
{
	static const struct option known[] = {
		{ "key", required_argument, NULL, 'k' },
		{ "listen", required_argument, NULL, 'l' },
		{ "driver", required_argument, NULL, 'd' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	struct options options = { .driver = "nvidia" };
	int option;

	while ((option = tool_next_option(argc, argv, ":hV", known)) != -1) {
		switch (option) {
		case 'k':
			options.key = optarg;
			break;
		case 'l':
			options.listen = optarg;
			break;
		case 'd':
			options.driver = optarg;
			break;
		case 'q':
			options.quiet = true;
			break;
		case 'V':
			tool_print_version();
		case 'h':
			fputs(help, stdout);
			tool_exit(EXIT_SUCCESS);
		}
	}
	if (optind < argc)
		tool_die(EXIT_USAGE, "\"%s\" is not an option; see \"vgpud --help\"", argv[optind]);
	return options;
}

/* Returns a socket, or -1 with errno set. */
static int listen_at(const struct vgpu_endpoint *endpoint)
{
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM };
	const int yes = 1, no = 0;
	struct addrinfo *address;
	char port[8];
	int fd, status;

	snprintf(port, sizeof(port), "%u", endpoint->port);
	status = getaddrinfo(endpoint->host, port, &hints, &address);
	if (status)
		tool_die(EXIT_FAILURE,
			 "cannot find the address %s: %s; give --listen an address of this machine",
			 endpoint->host, gai_strerror(status));

	fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (fd >= 0 && (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) ||
			(address->ai_family == AF_INET6 &&
			 setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof(no))) ||
			bind(fd, address->ai_addr, address->ai_addrlen) || listen(fd, SOMAXCONN))) {
		close(fd);
		fd = -1;
	}
	freeaddrinfo(address);
	return fd;
}

static int open_listener(const char *text, struct vgpu_endpoint *endpoint)
{
	struct sockaddr_storage address;
	struct vgpu_error error;
	int fd;

	if (vgpu_endpoint_parse(text ? text : "[::]", endpoint, &error))
		tool_die(EXIT_USAGE, "%s", error.text);
	fd = listen_at(endpoint);
	if (fd < 0 && !text && errno == EAFNOSUPPORT) {
		vgpu_endpoint_set(endpoint, "0.0.0.0", VGPU_DEFAULT_PORT);
		fd = listen_at(endpoint);
	}
	if (fd < 0)
		tool_die(
			EXIT_FAILURE, "cannot listen on %s: %m; %s", endpoint->name,
			errno == EADDRINUSE
				? "stop what uses the port, or choose another with --listen ADDR:PORT"
				: "give --listen an address of this machine, and a port above 1023");

	if (session_local_address(fd, &address, &error))
		tool_die(EXIT_FAILURE, "%s", error.text);
	vgpu_address_to_endpoint(&address, endpoint);
	return fd;
}

/* A full lobby must leave descriptors for starting workers. */
static void reserve_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= LOBBY_SEATS + SPARE_DESCRIPTORS)
		return;
	limit.rlim_cur = LOBBY_SEATS + SPARE_DESCRIPTORS;
	if (setrlimit(RLIMIT_NOFILE, &limit))
		tool_die(EXIT_FAILURE, "the limit on open files is below %d; raise \"ulimit -n\"",
			 LOBBY_SEATS + SPARE_DESCRIPTORS);
}

static int open_signals(void)
{
	sigset_t set;
	int fd;

	sigemptyset(&set);
	sigaddset(&set, SIGCHLD);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGTERM);
	sigprocmask(SIG_BLOCK, &set, NULL);
	fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (fd < 0)
		tool_die(EXIT_FAILURE, "cannot watch for signals: %m");
	return fd;
}

/* Returns whether the daemon is to go on. */
static bool take_signals(int signals, struct clients *clients)
{
	struct signalfd_siginfo info;

	while (read(signals, &info, sizeof(info)) == sizeof(info))
		if (info.ssi_signo != SIGCHLD)
			return false;
	clients_reap(clients);
	return true;
}

static void serve(const struct host *host, int listener, int signals)
{
	enum {
		SIGNALS,
		LISTENER,
		VISITORS
	};
	static struct clients clients;
	static struct lobby lobby;
	struct pollfd watches[VISITORS + LOBBY_SEATS] = {
		[SIGNALS] = { .fd = signals, .events = POLLIN },
		[LISTENER] = { .fd = listener, .events = POLLIN },
	};

	clients.host = host;
	lobby.host = host;
	lobby.clients = &clients;
	for (;;) {
		int timeout = lobby_watch(&lobby, watches + VISITORS);

		if (poll(watches, VISITORS + lobby.count, timeout) < 0)
			continue;
		if (watches[SIGNALS].revents && !take_signals(signals, &clients))
			break;
		lobby_serve(&lobby, watches + VISITORS);
		if (watches[LISTENER].revents && lobby_accept(&lobby, listener))
			poll(&watches[SIGNALS], 1, STARVED_PAUSE_MS);
	}
	clients_stop(&clients);
}

int main(int argc, char **argv)
{
	struct vgpu_endpoint endpoint;
	struct vgpu_error error;
	struct options options;
	static struct host host;
	int listener, signals;

	vgpu_log_prefix = "vgpud";
	signal(SIGPIPE, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	if (vgpu_crypto_start())
		tool_die(EXIT_FAILURE, "cannot start OpenSSL; install it again");
	if (argc == 4 && !strcmp(argv[1], SESSION_OPTION))
		session_main(argv[2], argv[3]);

	options = parse_options(argc, argv);
	host.quiet = options.quiet;
	host_choose_driver(&host, options.driver);
	if (vgpu_key_load(vgpu_key_path(options.key), &host.key, &error))
		tool_die(EXIT_FAILURE, "%s", error.text);
	reserve_descriptors();
	listener = open_listener(options.listen, &endpoint);
	host_set_identity(&host, &endpoint);
	host_probe(&host);

	/* Keeps the key out of core dumps, and from debuggers of the same user. */
	prctl(PR_SET_DUMPABLE, 0);
	signals = open_signals();
	dprintf(STDOUT_FILENO, "vgpud: listening on %s\n", endpoint.name);
	serve(&host, listener, signals);
	return EXIT_SUCCESS;
}
