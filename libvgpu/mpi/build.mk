# SPDX-License-Identifier: MIT
# Without Open MPI, LIBMPI and MPI_TUNE are empty, and the rest of vgpu still builds.
MPI_LIBS := $(shell pkg-config --libs ompi-c 2>/dev/null)
MPI_CPPFLAGS := $(patsubst -I%,-isystem %,$(shell pkg-config --cflags ompi-c 2>/dev/null))
MPI_KERNELS := $(B)/gen/mpi/kernels.fatbin
MPI_CPPFLAGS += -DKERNELS_FILE='"$(MPI_KERNELS)"'
LINT_CPPFLAGS += $(MPI_CPPFLAGS)

.PHONY: mpi
all: mpi

ifeq ($(MPI_LIBS),)
mpi:
	@echo 'left out libvgpu-mpi.so, as there is no Open MPI; it needs libopenmpi-dev' >&2
else
LIBMPI := $(B)/lib/libvgpu-mpi.so.1
LIBMPI_OBJECTS := $(call objects,$(wildcard libvgpu/mpi/*.c) $(B)/gen/mpi/guards.c)

mpi: $(LIBMPI)

$(LIBMPI_OBJECTS): VGPU_CPPFLAGS += $(MPI_CPPFLAGS)
$(B)/obj/libvgpu/mpi/reduce.o: $(MPI_KERNELS)

# Only PTX, which every GPU since Turing and the CPU device can run.
$(MPI_KERNELS): libvgpu/mpi/kernels.cu
	@mkdir -p $(@D)
	$(NVCC) --ptx -arch=compute_75 -o $@.ptx $<
	$(call mark_as_oldest_ptx,$@.ptx)
	$(NVCC) --fatbin -gencode arch=compute_75,code=compute_75 -o $@ $@.ptx

$(B)/gen/mpi/guards.c: libvgpu/mpi/write_guards.py libvgpu/mpi/refuse.h
	@mkdir -p $(@D)
	$(CC) $(VGPU_CPPFLAGS) $(MPI_CPPFLAGS) -E -P -o $@.i libvgpu/mpi/refuse.h
	$(PYTHON) $< $@.i >$@

$(LIBMPI): $(LIBMPI_OBJECTS) $(call objects,libvgpu/link/text.c) $(LIBBASE)
	@mkdir -p $(@D)
	$(CC) -shared -pthread $(LDFLAGS) -o $@ $^ $(MPI_LIBS) -Wl,-soname,$(@F),-z,defs,-z,nodelete
	ln -sf $(@F) $(@D)/libvgpu-mpi.so
endif
