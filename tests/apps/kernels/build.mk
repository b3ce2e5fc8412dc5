# SPDX-License-Identifier: MIT
# Device code of every kind, as nvcc emits it when optimising, for a debugger and for its linker.
KERNELS := $(B)/tests/apps/kernels
KERNEL_SOURCES := $(wildcard tests/apps/kernels/*.cu)
KERNEL_FLAGS = --extended-lambda $(NVCC_WARNINGS) -MMD -MP
ONLY_PTX := -gencode arch=compute_80,code=compute_80

$(B)/obj/%.fast.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) -O3 $(ONLY_PTX) $(KERNEL_FLAGS) -c -o $@ $<

$(B)/obj/%.debug.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) -G $(ONLY_PTX) $(KERNEL_FLAGS) -c -o $@ $<

$(B)/obj/%.separate.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) -dc $(KERNEL_FLAGS) -o $@ $<

$(KERNELS): $(KERNEL_SOURCES:%.cu=$(B)/obj/%.fast.o)
$(KERNELS)-debug: $(KERNEL_SOURCES:%.cu=$(B)/obj/%.debug.o)
$(KERNELS) $(KERNELS)-debug:
	@mkdir -p $(@D)
	$(NVCC) --no-device-link -o $@ $^ -L$(CUDA_HOME)/lib64 -Xlinker -l:libnvrtc.so.13 \
		-Xlinker -rpath,$(CUDA_HOME)/lib64

$(KERNELS)-separate: $(patsubst %,$(B)/obj/tests/apps/kernels/%.separate.o,main language)
	@mkdir -p $(@D)
	$(NVCC) -Xnvlink --suppress-stack-size-warning -o $@ $^

test-programs: $(KERNELS) $(KERNELS)-debug $(KERNELS)-separate
