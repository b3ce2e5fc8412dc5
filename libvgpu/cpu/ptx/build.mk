# SPDX-License-Identifier: MIT
PTX_OBJECTS := $(call objects,$(wildcard libvgpu/cpu/ptx/*.c libvgpu/cpu/ptx/text/*.c))
PTX_LIBS := -lzstd -llz4 -lm

# Lane loops must vectorise, round exactly as written, and may view a register as any type.
$(PTX_OBJECTS): VGPU_CFLAGS += -ftree-vectorize -fno-math-errno -fno-trapping-math \
	-ffp-contract=off -fno-strict-aliasing $(if $(findstring clang,$(CC)),,-fvect-cost-model=dynamic)

# A kernel may poll or race on memory as it may on a GPU, so TSan is not shown its accesses.
ifeq ($(SANITIZE),thread)
$(call objects,libvgpu/cpu/ptx/memory.c libvgpu/cpu/ptx/atomic.c): override CFLAGS += -fno-sanitize=thread
endif
