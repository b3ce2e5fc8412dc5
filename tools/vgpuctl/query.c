// SPDX-License-Identifier: MIT
#include "tools/vgpuctl/query.h"

json_t *query_report(const struct vgpu_roster_host *host, struct vgpu_answer *answer)
{
	json_t *report;

	if (answer->result)
		return NULL;
	report = json_loads(answer->report, 0, NULL);
	if (json_array_size(json_object_get(report, "gpus")))
		return report;

	json_decref(report);
	vgpu_fail(&answer->error,
		  "%s sent a report that cannot be read; run the same vgpu release on both ends",
		  host->endpoint.name);
	return NULL;
}
