# SPDX-License-Identifier: MIT
# Device code of every kind, as nvcc emits it when optimising and for a debugger.
KERNELS := $(B)/tests/apps/kernels
KERNEL_SOURCES := $(wildcard tests/apps/kernels/*.cu)
KERNEL_FLAGS = -gencode arch=compute_80,code=compute_80 --extended-lambda $(NVCC_WARNINGS)

$(B)/obj/%.fast.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) -O3 $(KERNEL_FLAGS) -MMD -MP -c -o $@ $<

$(B)/obj/%.debug.o: %.cu
	@mkdir -p $(@D)
	$(NVCC) -G $(KERNEL_FLAGS) -MMD -MP -c -o $@ $<

$(KERNELS): $(KERNEL_SOURCES:%.cu=$(B)/obj/%.fast.o)
$(KERNELS)-debug: $(KERNEL_SOURCES:%.cu=$(B)/obj/%.debug.o)
$(KERNELS) $(KERNELS)-debug:
	@mkdir -p $(@D)
	$(NVCC) --no-device-link -o $@ $^

test-programs: $(KERNELS) $(KERNELS)-debug
