# SPDX-License-Identifier: MIT
LIBBASE := $(B)/obj/libbase.a

$(LIBBASE): $(call objects,$(wildcard libvgpu/base/*.c))
	rm -f $@ && $(AR) rcs $@ $^
