# SPDX-License-Identifier: MIT
KDIR ?= /lib/modules/$(shell uname -r)/build
KMOD_SOURCES := Kbuild $(wildcard kmod/*.[ch] uapi/*.h)

# $(call kbuild-in,HEADERS,FOLDER,ARGUMENTS). Kbuild must not see our variables.
kbuild-in = env -u MAKEFLAGS -u CFLAGS -u CPPFLAGS -u LDFLAGS make -s -C $(1) M=$(abspath $(2)) \
	$(if $(CI)$(WERROR),KCFLAGS=-Werror) $(3) modules

# The same for vgpu.ko. Kbuild writes beside its sources, so it works on links to them.
kbuild = rm -rf $(2) && mkdir -p $(2)/kmod $(2)/uapi && \
	for file in $(KMOD_SOURCES); do ln -s "$(CURDIR)/$$file" $(2)/$$file; done && \
	$(call kbuild-in,$(1),$(2),$(3))

.PHONY: module module-if-possible
module: $(B)/vgpu.ko

$(B)/vgpu.ko: $(KMOD_SOURCES) $(wildcard $(KDIR)/Module.symvers /usr/src/ofa_kernel/*/Module.symvers)
	@test -e $(KDIR)/Makefile || { echo "There are no kernel headers in $(KDIR):" \
		"install linux-headers-$$(uname -r), or set KDIR." >&2; exit 1; }
	$(call kbuild,$(KDIR),$(B)/kmod)
	cp $(B)/kmod/vgpu.ko $@

# The TLS and TCP links need no module, so a kernel that cannot have it fails only "make module".
all: module-if-possible
module-if-possible:
ifeq ($(wildcard $(KDIR)/Makefile),)
	@echo "vgpu.ko is left out: there are no kernel headers in $(KDIR). Only RDMA and attach need it."
else
	@$(MAKE) --no-print-directory module || \
		echo "vgpu.ko is left out: it needs Linux 5.10 or later, with RDMA support." >&2
endif

include tests/vm/build.mk
