// SPDX-License-Identifier: GPL-2.0
/*
 * Seeded nonsense on every interface at once. The guest's kernel is the chief judge of it.
 *
 * In each round, a process connects to a rogue peer, and then its threads draw steps until they
 * are done or killed. VGPU_TEST_SEED is the first round's seed, and VGPU_TEST_ROUNDS their number.
 * A seed fixes each thread's steps, but not how the threads interleave.
 */
#include <err.h>
#include <fcntl.h>
#include <netlink/genl/genl.h>
#include <poll.h>
#include <stdatomic.h>
#include <sys/ioctl.h>

#include "base/util.h"
#include "check.h"
#include "rogue.h"

#undef TEST_TIMEOUT_DEFAULT
#define TEST_TIMEOUT_DEFAULT 86400
#define ROUND_SECONDS 300

#define CLIENT_THREADS 3
#define STEPS 150
#define CELLS 16
#define CELL_SIZE 9000
#define WINDOWS_PER_CELL 3 /* DMA API debugging can count only a few mappings of one place */
#define GUARD_SIZE 333
#define GUARD_BYTE 0x5a
#define ENDED (-1)

/* A window covers the inside of one cell. Its guards share pages with it. */
struct cell {
	uint8_t inside[CELL_SIZE];
	uint8_t guard[GUARD_SIZE];
};

struct round {
	_Atomic int index; /* or -1, once it is detached */
	struct rogue rogue;
	struct cell *cells; /* shared with the parent */
	_Atomic unsigned int opened[CELLS];
	pthread_mutex_t lock;
	struct vgpu_window windows[CELLS]; /* the latest of each cell, open or not */
};

struct thread {
	struct round *round;
	unsigned int seed;
	bool may_break_the_link;
	pthread_t id;
};

/* Returns 0 or an errno. */
typedef int step_fn(struct thread *thread);

static uint32_t draw(struct thread *thread, uint32_t bound)
{
	return rand_r(&thread->seed) % bound;
}

static bool one_in(struct thread *thread, uint32_t count)
{
	return !draw(thread, count);
}

/* Near a power of two, or near its negative, which is where bounds go wrong. */
static uint64_t draw_edge(struct thread *thread)
{
	uint64_t value = (1ULL << draw(thread, one_in(thread, 2) ? 22 : 64)) - 1;

	value += draw(thread, 3);
	return one_in(thread, 4) ? -value : value;
}

static void spoil(struct thread *thread, void *bytes, size_t size)
{
	while (!one_in(thread, 3)) {
		uint64_t value = draw_edge(thread);
		size_t place = ALIGN_DOWN(draw(thread, size), 2);

		memcpy((char *)bytes + place, &value, MIN(size - place, 1U << draw(thread, 4)));
	}
}

static bool breaks_the_link(struct thread *thread)
{
	return thread->may_break_the_link && one_in(thread, STEPS / 2);
}

static int control(struct thread *thread, unsigned long command, void *argument)
{
	return ERRNO_OF(ioctl(thread->round->rogue.fd, command, argument));
}

static struct vgpu_window window_of(struct round *round, unsigned int cell,
				    const struct vgpu_window *successor)
{
	struct vgpu_window window;

	pthread_mutex_lock(&round->lock);
	window = round->windows[cell];
	if (successor)
		round->windows[cell] = *successor;
	pthread_mutex_unlock(&round->lock);
	return window;
}

/* The peer writes to even cells and reads odd ones. */
static int open_window(struct round *round, unsigned int cell)
{
	struct vgpu_window window;
	int error;

	if (round->opened[cell]++ >= WINDOWS_PER_CELL)
		return 0;
	error = rogue_window(&round->rogue, round->cells[cell].inside, CELL_SIZE,
			     cell % 2 ? VGPU_WINDOW_READ : VGPU_WINDOW_WRITE, &window);
	if (!error)
		window_of(round, cell, &window);
	return error;
}

static int open_cell(struct thread *thread)
{
	return open_window(thread->round, draw(thread, CELLS));
}

static int close_cell(struct thread *thread)
{
	uint32_t id = breaks_the_link(thread) ? draw(thread, 4 * CELLS) : -1 - draw(thread, 4096);

	return control(thread, VGPU_IOC_WINDOW_CLOSE, &id);
}

/* The peer never learns these keys, so the memory may be any. */
static int open_and_close_anything(struct thread *thread)
{
	struct rogue *rogue = &thread->round->rogue;
	const void *places[] = { thread, rogue->outbox, rogue->inbox, "constant", NULL };
	struct vgpu_ioc_window request = {
		.address = (uintptr_t)places[draw(thread, ARRAY_SIZE(places))],
		.length = 1 + draw(thread, 5000),
		.access = VGPU_WINDOW_READ + draw(thread, 2),
	};

	spoil(thread, &request, sizeof(request));
	return control(thread, VGPU_IOC_WINDOW_OPEN, &request)
		       ?: control(thread, VGPU_IOC_WINDOW_CLOSE, &request.id);
}

static int ring_the_doorbell(struct thread *thread)
{
	struct rogue *rogue = &thread->round->rogue;
	uint32_t length = one_in(thread, 8) ? VGPU_RING_SIZE + 1 + draw(thread, -1U >> 2)
					    : draw(thread, 1U << draw(thread, 17));
	int error;

	rogue->outbox->cursors.head = draw_edge(thread);
	error = rogue_doorbell(rogue, length);
	if (error)
		__atomic_sub_fetch(&rogue->outbox->cursors.tail, length, __ATOMIC_RELAXED);
	return error;
}

static int call_with_nonsense(struct thread *thread)
{
	static const unsigned long commands[] = { VGPU_IOC_INFO, VGPU_IOC_PROVE, VGPU_IOC_CONNECT,
						  VGPU_IOC_WINDOW_OPEN };
	unsigned long command = commands[draw(thread, ARRAY_SIZE(commands))];
	union {
		struct vgpu_ioc_info largest;
		struct vgpu_ioc_prove prove;
	} argument = { .prove.link = VGPU_LINK_RDMA };

	spoil(thread, &argument, _IOC_SIZE(command));
	if (one_in(thread, 4))
		command ^= 1U << (_IOC_SIZESHIFT + draw(thread, 16));
	/* These addresses lie in the first page or in the kernel. */
	return control(thread, command,
		       one_in(thread, 4) ? (void *)(2048L - draw(thread, 4096)) : &argument);
}

static int map_and_unmap(struct thread *thread)
{
	static const int advice[] = { MADV_DONTNEED, MADV_DOFORK, MADV_WILLNEED, MADV_REMOVE };
	size_t size = one_in(thread, 4) ? 1 + draw(thread, 4 * MIB) : sizeof(struct vgpu_area);
	off_t offset = one_in(thread, 2) ? VGPU_MMAP_INBOX : VGPU_MMAP_OUTBOX;
	int flags = one_in(thread, 8) ? MAP_PRIVATE : MAP_SHARED;
	char *area;

	if (one_in(thread, 8))
		offset += 4096L * draw(thread, 512);
	area = mmap(NULL, size, draw(thread, 4), flags, thread->round->rogue.fd, offset);
	if (area == MAP_FAILED)
		return errno;
	mprotect(area + 4096, 4096, draw(thread, 4));
	madvise(area + 8192, 4096, advice[draw(thread, ARRAY_SIZE(advice))]);
	if (mremap(area, 4096, 2 * size, MREMAP_MAYMOVE) != MAP_FAILED)
		errx(EXIT_FAILURE, "a mapping grew");
	return ERRNO_OF(munmap(area, size));
}

static int poll_once(struct thread *thread)
{
	struct pollfd node = { .fd = thread->round->rogue.fd, .events = draw(thread, 8) };

	return ERRNO_OF(poll(&node, 1, draw(thread, 3)));
}

/* Nothing listens on the last port. */
static int connect_in_vain(struct thread *thread)
{
	struct vgpu_ioc_connect request = { .timeout_ms = 1 + draw(thread, 30),
					    .port = RIG_PORT_MAX + draw(thread, 2) };
	char path[32];
	int fd, error;

	/* After a detach, the node's name may be another's. */
	snprintf(path, sizeof(path), "/proc/self/fd/%d", thread->round->rogue.fd);
	fd = open(path, O_RDWR);
	if (fd < 0)
		return errno;
	error = ERRNO_OF(ioctl(fd, VGPU_IOC_CONNECT, &request));
	close(fd);
	return error;
}

/* Whatever node this makes is never opened, so its address does not matter. */
static int attach_nonsense(struct thread *thread)
{
	struct rig_gpu gpu = rig_gpu();
	uint8_t junk[600];
	struct nl_msg *message;
	struct nlmsghdr *header;
	int index;

	gpu.omit = draw(thread, 2 * VGPU_ATTR_MAX);
	message = rig_attach_message(&gpu);
	header = nlmsg_hdr(message);
	memset(junk, draw(thread, 3), sizeof(junk));
	if (one_in(thread, 2))
		nla_put(message, draw(thread, VGPU_ATTR_MAX + 2), draw_edge(thread) % sizeof(junk),
			junk);
	spoil(thread, genlmsg_user_hdr(nlmsg_data(header)), genlmsg_len(nlmsg_data(header)));
	index = rig_request(message);
	if (index < 0)
		return -index;
	return rig_list(index).has[VGPU_ATTR_HOST] ? -rig_detach(index) : ENOENT;
}

static int detach(struct thread *thread)
{
	int absent = VGPU_MAX_DEVICES + draw(thread, 1U << draw(thread, 30));

	return -rig_detach(breaks_the_link(thread) ? atomic_exchange(&thread->round->index, -1)
						   : absent);
}

static int hang_up(struct thread *thread)
{
	if (!breaks_the_link(thread))
		return 0;
	if (one_in(thread, 3))
		raise(SIGKILL);
	if (one_in(thread, 2))
		return control(thread, VGPU_IOC_DISCONNECT, NULL);
	return ERRNO_OF(close(dup(thread->round->rogue.fd)));
}

static int peer_moves(struct thread *thread)
{
	struct rogue *rogue = &thread->round->rogue;
	unsigned int cell = draw(thread, CELLS), start;
	struct vgpu_window place = window_of(thread->round, cell, NULL);
	bool reads = cell % 2;

	if (!place.length)
		return ENOENT;
	start = draw(thread, place.length);
	place.address += start;
	place.length = 1 + draw(thread, place.length - start);
	if (breaks_the_link(thread)) {
		place.address -= draw(thread, 2) * (start + 1 + draw(thread, GUARD_SIZE));
		place.length += draw(thread, 2) * (CELL_SIZE + draw(thread, GUARD_SIZE));
		reads ^= one_in(thread, 4);
	}
	if (rogue_move(rogue, reads ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE, place))
		return ECONNRESET;
	if (memchr(rogue->memory->sink, GUARD_BYTE, ROGUE_BUFFER_SIZE))
		errx(EXIT_FAILURE, "the peer has read a guard");
	return 0;
}

static int peer_notifies(struct thread *thread)
{
	struct rogue *rogue = &thread->round->rogue;
	struct vgpu_notice notice = rogue->memory->outgoing[0];

	notice.tail += draw(thread, 1U << draw(thread, 21));
	notice.reserved = draw_edge(thread);
	if (breaks_the_link(thread))
		spoil(thread, &notice, sizeof(notice));
	return rogue_notify(rogue, notice) ? ECONNRESET : 0;
}

static const struct step {
	const char *name;
	step_fn *take;
	bool is_the_peers;
	bool can_succeed;
	int errors[7]; /* ENDED stands for the causes of a connection's end */
} steps[] = {
	{ "open_cell", open_cell, false, true, { ENDED } },
	{ "close_cell", close_cell, false, false, { ENDED, ENOENT } },
	{ "open_anything",
	  open_and_close_anything,
	  false,
	  true,
	  { ENDED, EINVAL, EFAULT, ENOENT } },
	{ "doorbell", ring_the_doorbell, false, true, { ENDED, EINVAL } },
	{ "nonsense",
	  call_with_nonsense,
	  false,
	  true,
	  { ENDED, EINVAL, EFAULT, ENOTTY, EPERM, EACCES, EISCONN } },
	{ "map", map_and_unmap, false, true, { EINVAL, EPERM } },
	{ "poll", poll_once, false, true, {} },
	{ "connect", connect_in_vain, false, false, { ENDED, EACCES, ECONNREFUSED, EHOSTUNREACH } },
	{ "attach", attach_nonsense, false, true, { EINVAL, ERANGE } },
	{ "detach", detach, false, false, { ENODEV } },
	{ "hang_up", hang_up, false, true, {} },
	{ "peer_moves", peer_moves, true, true, { ENDED, ENOENT } },
	{ "peer_notifies", peer_notifies, true, true, { ENDED } },
};

/* How often each step has succeeded and failed, in all rounds. */
static _Atomic unsigned int (*outcomes)[2];

static bool is_allowed(const struct step *step, int error)
{
	bool ended =
		error == ESHUTDOWN || error == ECONNRESET || error == ETIMEDOUT || error == ENODEV;

	for (size_t i = 0; i < ARRAY_SIZE(step->errors); i++)
		if (step->errors[i] == error || (step->errors[i] == ENDED && ended))
			return true;
	return !error;
}

static void take_steps(struct thread *thread, bool is_the_peer)
{
	for (int taken = 0; taken < STEPS;) {
		const struct step *step = &steps[draw(thread, ARRAY_SIZE(steps))];
		int error;

		if (step->is_the_peers != is_the_peer)
			continue;
		error = step->take(thread);
		if (!is_allowed(step, error))
			errx(EXIT_FAILURE, "%s gave: %s", step->name, strerror(error));
		outcomes[step - steps][!!error]++;
		taken++;
	}
}

static void *run_client(void *thread)
{
	take_steps(thread, false);
	return NULL;
}

static void play(struct round *round, unsigned int seed)
{
	struct thread threads[CLIENT_THREADS + 1];

	rogue_start(&round->rogue, round->index);
	if (rogue_connect(&round->rogue))
		errx(EXIT_FAILURE, "cannot connect");
	/* The peer could otherwise take all its steps before any window is open. */
	for (unsigned int cell = 0; cell < CELLS; cell++)
		if (open_window(round, cell))
			errx(EXIT_FAILURE, "cannot open a window");
	/* The lowest bits of the seed choose who is at fault, if anyone. */
	for (unsigned int i = 0; i < ARRAY_SIZE(threads); i++)
		threads[i] = (struct thread){ .round = round,
					      .seed = seed * ARRAY_SIZE(threads) + i,
					      .may_break_the_link = seed >> !i & 1 };
	for (unsigned int i = 1; i < ARRAY_SIZE(threads); i++)
		if (pthread_create(&threads[i].id, NULL, run_client, &threads[i]))
			abort();
	take_steps(&threads[0], true);
	for (unsigned int i = 1; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i].id, NULL);
}

static void *shared(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static bool is_all(const uint8_t *bytes, size_t size, uint8_t value)
{
	return bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1);
}

static void run_round(struct __test_metadata *_metadata, struct cell *cells, unsigned int seed)
{
	struct rig_gpu gpu = rig_gpu();
	struct round round = { .index = rig_attach(&gpu), .cells = cells };
	struct rig_listing after;
	pid_t child = fork();
	int status;

	if (!child) {
		signal(SIGALRM, SIG_DFL);
		alarm(ROUND_SECONDS);
		play(&round, seed);
		_exit(EXIT_SUCCESS);
	}
	status = rig_wait(child);
	after = rig_list(round.index);
	EXPECT_TRUE(!status || status == 128 + SIGKILL);
	EXPECT_EQ(0, after.counter[VGPU_ATTR_CONNECTIONS]);
	EXPECT_EQ(0, after.counter[VGPU_ATTR_PINNED_BYTES]);
	for (int i = 0; i < CELLS; i++) {
		EXPECT_TRUE(is_all(cells[i].guard, GUARD_SIZE, GUARD_BYTE));
		EXPECT_TRUE(i % 2 == 0 || is_all(cells[i].inside, CELL_SIZE, 0));
	}
	/* A kill can come between an attach and its detach. */
	for (int index = 0; rig_list(index).devices; index++)
		rig_detach(index);
}

static unsigned int setting(const char *name, unsigned int usual)
{
	return getenv(name) ? strtoul(getenv(name), NULL, 10) : usual;
}

TEST(random_steps_harm_nothing)
{
	unsigned int first = setting("VGPU_TEST_SEED", 3), rounds = setting("VGPU_TEST_ROUNDS", 2);
	struct cell *cells = shared(CELLS * sizeof(*cells));

	outcomes = shared(ARRAY_SIZE(steps) * sizeof(*outcomes));
	for (int i = 0; i < CELLS; i++)
		memset(cells[i].guard, GUARD_BYTE, GUARD_SIZE);
	for (unsigned int seed = first; seed < first + rounds; seed++) {
		run_round(_metadata, cells, seed);
		ASSERT_TRUE(__test_passed(_metadata))
		TH_LOG("with the seed %u", seed);
	}
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		TH_LOG("%s: %u done, %u refused", steps[i].name, outcomes[i][0], outcomes[i][1]);
		EXPECT_NE(0, outcomes[i][!steps[i].can_succeed]);
	}
	/* Behind bounce buffers, a cell keeps only what came through the last window to close. */
	EXPECT_NE(NULL,
		  memchr(cells, ROGUE_BYTE, rig_bounces() ? CELLS * sizeof(*cells) : CELL_SIZE));
}

TEST_HARNESS_MAIN
