// SPDX-License-Identifier: MIT
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/util.h"
#include "roll.h"
#include "tools/vgpud/account.h"

/* For a worker that is stopped, or whose driver is slow to free its memory. */
#define LONGEST_WAIT_NS (5 * NSEC_PER_SEC)
#define NAP_US 200

static struct {
	struct account *account; /* NULL where there are no other workers */
	unsigned int seat;
	bool (*is_in_doubt)(void);
} roll;

static _Noreturn void *run_answers(void *unused)
{
	for (;;) {
		uint32_t number = roll.account->roll;

		while (roll.is_in_doubt())
			usleep(NAP_US);
		roll.account->answers[roll.seat] = number;
		syscall(SYS_futex, &roll.account->roll, FUTEX_WAIT, number, NULL);
	}
}

int roll_answer(int fd, unsigned int seat, bool (*is_in_doubt)(void))
{
	roll.account = mmap(NULL, sizeof(*roll.account), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	roll.seat = seat;
	roll.is_in_doubt = is_in_doubt;
	if (roll.account == MAP_FAILED)
		return -1;
	errno = vgpu_thread_start("vgpu-roll", run_answers, NULL);
	return errno ? -1 : 0;
}

static bool is_awaited(uint32_t number, unsigned int resource)
{
	const struct account *account = roll.account;

	for (uint32_t seat = 0; seat < account->seats_used && seat < MAX_CLIENTS; seat++)
		if (seat != roll.seat && account->held[seat][resource] &&
		    (int32_t)(account->answers[seat] - number) < 0)
			return true;
	return false;
}

void roll_call(unsigned int resource)
{
	uint64_t deadline = vgpu_now_ns() + LONGEST_WAIT_NS;
	uint32_t number;

	if (!roll.account)
		return;
	number = ++roll.account->roll;
	syscall(SYS_futex, &roll.account->roll, FUTEX_WAKE, INT_MAX);
	while (is_awaited(number, resource) && vgpu_now_ns() < deadline)
		usleep(NAP_US);
}
