# SPDX-License-Identifier: MIT
include libvgpu/private/build.mk

LIBCUDA := $(B)/lib/vgpu/libcuda.so.1
LIBCUDA_OBJECTS := $(call objects,$(wildcard libvgpu/cuda/*.c) $(API)/remote.c $(API)/exports.c)

all: $(LIBCUDA)

$(LIBCUDA_OBJECTS): | $(API_FILES)

# Its threads outlive a dlclose(), so it is never unloaded.
$(LIBCUDA): $(LIBCUDA_OBJECTS) $(API_OBJECTS) \
		 $(call objects,$(PRIVATE_SOURCES)) $(LIBLINK_CLIENT) $(LIBBASE)
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(LDFLAGS) -o $@ $^ $(LIBLINK_CLIENT_LIBS) \
		-Wl,-soname,$(@F),-Bsymbolic,-z,defs,-z,nodelete,--exclude-libs,ALL
	ln -sf $(@F) $(@D)/libcuda.so
