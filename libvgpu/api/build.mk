# SPDX-License-Identifier: MIT
API := $(B)/gen/api
API_FILES := $(addprefix $(API)/,calls.h remote.h remote.c bodies.h bodies.c exports.c names.c \
	handlers.c)
API_OBJECTS := $(call objects,$(wildcard libvgpu/api/*.c))

VGPU_CPPFLAGS += -Ilibvgpu/api/graphics

$(API)/toolkit.i: libvgpu/api/driver.h libvgpu/api/extras.h $(CUDA_HOME)/include/cuda.h
	@mkdir -p $(@D)
	$(CC) -E -P $(VGPU_CPPFLAGS) -include $< -include cudaTypedefs.h \
		-include cudaProfilerTypedefs.h -x c /dev/null -o $@

$(API_FILES) &: libvgpu/api/calls.table $(API)/toolkit.i libvgpu/api/visit.h \
		$(wildcard libvgpu/api/generator/*.py)
	PYTHONPATH=libvgpu/api $(PYTHON) -B -m generator $< $(API)/toolkit.i $(API)

generated: $(API_FILES)
