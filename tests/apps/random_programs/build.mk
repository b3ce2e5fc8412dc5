# SPDX-License-Identifier: MIT
RANDOM_PROGRAMS := $(B)/tests/apps/random_programs
RANDOM_PROGRAMS_OBJ := $(B)/obj/tests/apps/random_programs

$(RANDOM_PROGRAMS_OBJ)/kernel.ptx: $(addprefix tests/apps/random_programs/,kernel.cu kernel.h)
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_WARNINGS) -ptx -o $@ $<

$(RANDOM_PROGRAMS_OBJ)/device.o: $(RANDOM_PROGRAMS_OBJ)/kernel.ptx
$(RANDOM_PROGRAMS_OBJ)/device.o: VGPU_CFLAGS += -Wa,-I$(RANDOM_PROGRAMS_OBJ)

$(RANDOM_PROGRAMS): $(call objects,$(wildcard tests/apps/random_programs/*.c)) | $(LINK_DRIVER)
	@mkdir -p $(@D)
	$(CC) -pthread $(LDFLAGS) -o $@ $^ $(LINK_DRIVER)

APPS += $(RANDOM_PROGRAMS)
