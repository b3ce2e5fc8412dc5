# SPDX-License-Identifier: MIT
CONFORMANCE := $(B)/tests/apps/conformance
CONFORMANCE_FILES := $(CONFORMANCE)-files
CONFORMANCE_OBJ := $(B)/obj/tests/apps/conformance
# One for each family of GPUs.
CUBINS := $(patsubst %,$(CONFORMANCE_FILES)/sm_%.cubin,75 80 90 100 110 120)

$(CONFORMANCE_OBJ)/kernels.ptx: $(addprefix tests/apps/conformance/,kernels.cu kernels.h)
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_WARNINGS) -ptx -o $@ $<
	$(call mark_as_oldest_ptx,$@)

$(CONFORMANCE_OBJ)/kernels-%.fatbin: $(CONFORMANCE_OBJ)/kernels.ptx
	$(NVCC) -fatbin --compress-mode=$* -o $@ $<

$(CUBINS): $(CONFORMANCE_FILES)/%.cubin: $(CONFORMANCE_OBJ)/kernels.ptx
	@mkdir -p $(@D)
	$(NVCC) -cubin -arch=$* -o $@ $<

$(CONFORMANCE_FILES)/plugin.so: tests/apps/conformance/plugin.cu
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_WARNINGS) -shared -Xcompiler -fPIC -o $@ $<

$(CONFORMANCE_OBJ)/graph_kernels.fatbin: \
		$(addprefix tests/apps/conformance/,graph_kernels.cu graph_kernels.h)
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_WARNINGS) -ptx -arch=compute_75 -o $@.ptx $<
	$(call mark_as_oldest_ptx,$@.ptx)
	$(NVCC) -fatbin -arch=compute_75 -o $@ $@.ptx

$(CONFORMANCE_OBJ)/images.o: $(CONFORMANCE_OBJ)/graph_kernels.fatbin
$(CONFORMANCE_OBJ)/images.o: $(patsubst %,$(CONFORMANCE_OBJ)/kernels-%.fatbin,none size speed)
$(CONFORMANCE_OBJ)/images.o: VGPU_CFLAGS += -Wa,-I$(CONFORMANCE_OBJ)

$(CONFORMANCE): $(call objects,$(wildcard tests/apps/conformance/*.c tests/apps/conformance/*/*.c)) \
		$(CONFORMANCE_OBJ)/runtime.cu.o | $(LINK_DRIVER) $(CUBINS) $(CONFORMANCE_FILES)/plugin.so
	$(NVCC) -o $@ $^ -Xlinker $(LINK_DRIVER) -ljansson

APPS += $(CONFORMANCE)
