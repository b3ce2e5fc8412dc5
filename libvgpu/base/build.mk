# SPDX-License-Identifier: MIT
LIBBASE := $(B)/obj/libbase.a

$(LIBBASE): $(call objects,$(wildcard libvgpu/base/*.c))
	rm -f $@ && $(AR) rcs $@ $^

# What unpack.c needs, for libcuda.so.1, which may need no library but libc.
LIBUNPACK := $(foreach name,zstd lz4,$(shell $(CC) -print-file-name=lib$(name).a))
