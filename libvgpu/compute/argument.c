// SPDX-License-Identifier: MIT
/* Checks of what several calls take. */
#include <math.h>

#include "compute/data.h"

int type_set(struct type *type, const char *name, size_t size)
{
	if (!name || !*name || !size || strlen(name) >= sizeof(type->name))
		return fail(VGC_INVALID, "a type needs a size and a name of 1 to %zu characters",
			    sizeof(type->name) - 1);
	*type = (struct type){ .size = size };
	memcpy(type->name, name, strlen(name) + 1);
	return 0;
}

int value_set(struct value *value, const struct type *type, const void *bytes)
{
	if (!bytes)
		return fail(VGC_INVALID, "the value of a %s is NULL", type->name);
	if (type->size > sizeof(*value))
		return fail(VGC_INVALID, "%s has %zu bytes, and a value may have %zu", type->name,
			    type->size, sizeof(*value));
	memcpy(value->bytes, bytes, type->size);
	return 0;
}

int weights_check(const double *weights, size_t count, size_t expected)
{
	double sum = 0;

	if (count != expected)
		return fail(VGC_INVALID, "there are %zu weights for %zu devices", count, expected);
	for (size_t i = 0; i < count; i++)
		sum += weights[i] >= 0 ? weights[i] : NAN;
	if (!isfinite(sum) || sum <= 0)
		return fail(VGC_INVALID, "weights must be finite, not negative, and not all 0");
	return 0;
}

int halo_check(const struct vgc_data *data, size_t halo)
{
	if (halo > MAX(MAX(data->rows, data->columns), 1) ||
	    halo > MAX_COLUMNS / MAX(data->columns, 1))
		return fail(VGC_INVALID, "a halo of %zu is too wide for %zu x %zu elements", halo,
			    data->rows, data->columns);
	return 0;
}
