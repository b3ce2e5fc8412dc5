# SPDX-License-Identifier: MIT
TWIN_OBJECTS := $(call objects,$(wildcard libvgpu/twin/*.c))
