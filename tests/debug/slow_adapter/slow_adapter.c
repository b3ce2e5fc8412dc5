// SPDX-License-Identifier: GPL-2.0
/*
 * A module for the debug guest. It stalls a softirq that is about to rearm a completion queue, as
 * a hypervisor may. It cannot be unloaded, since its function may be running at any time.
 */
#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

static unsigned int stall_ms;
module_param(stall_ms, uint, 0600);

static unsigned int stalls;
module_param(stalls, uint, 0400);

static int (*rearm)(struct ib_cq *cq, enum ib_cq_notify_flags flags);

static int rearm_late(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	if (stall_ms && in_serving_softirq()) {
		stalls++;
		mdelay(stall_ms);
	}
	return rearm(cq, flags);
}

static int slow_adapter_add(struct ib_device *adapter)
{
	if (!rearm) {
		rearm = adapter->ops.req_notify_cq;
		adapter->ops.req_notify_cq = rearm_late;
	}
	return 0;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = slow_adapter_add };

static int __init slow_adapter_init(void)
{
	return ib_register_client(&client);
}
module_init(slow_adapter_init);

MODULE_DESCRIPTION("Stalls the first RDMA adapter's completion handlers");
MODULE_LICENSE("GPL");
