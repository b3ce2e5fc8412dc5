# SPDX-License-Identifier: MIT
PREFIX ?= /usr/local
LDCONFIG ?= /sbin/ldconfig
LOADER_CONF ?= /etc/ld.so.conf.d/zz-vgpu.conf

# Not lib/ itself, which the loader may search ahead of NVIDIA's driver.
INSTALLED_LIBRARIES := $(DESTDIR)$(PREFIX)/lib/vgpu

.PHONY: install uninstall

install: all
	install -D -t '$(DESTDIR)$(PREFIX)/bin' $(VGPUD) $(VGPUCTL)
	install -d '$(INSTALLED_LIBRARIES)'
	cp -d --remove-destination $(B)/lib/vgpu/*.so* '$(INSTALLED_LIBRARIES)'
	@if $(LDCONFIG) -p | grep 'libcuda\.so\.1 ' | grep -qv /lib/vgpu/; then \
		echo 'NVIDIA'\''s driver is here, and stays the default: start programs with "vgpuctl run --".'; \
	elif [ -z '$(DESTDIR)' ] && [ ! -w '$(dir $(LOADER_CONF))' ]; then \
		echo 'Only root can put the library on the search path: start programs with "vgpuctl run --".'; \
	else \
		echo '$(PREFIX)/lib/vgpu' | install -D -m 644 /dev/stdin '$(DESTDIR)$(LOADER_CONF)' && \
		$(if $(DESTDIR),true,$(LDCONFIG)); \
	fi

uninstall:
	rm -f '$(DESTDIR)$(PREFIX)/bin/vgpud' '$(DESTDIR)$(PREFIX)/bin/vgpuctl'
	rm -rf '$(INSTALLED_LIBRARIES)'
	@if grep -qsxF '$(PREFIX)/lib/vgpu' '$(DESTDIR)$(LOADER_CONF)'; then \
		rm '$(DESTDIR)$(LOADER_CONF)' && $(if $(DESTDIR),true,$(LDCONFIG)); \
	fi
