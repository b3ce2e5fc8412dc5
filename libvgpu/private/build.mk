# SPDX-License-Identifier: MIT
# Each driver links these itself, since they call its entry points.
PRIVATE_SOURCES := $(wildcard libvgpu/private/*.c)
