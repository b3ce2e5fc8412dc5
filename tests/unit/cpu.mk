# SPDX-License-Identifier: MIT
CPU_TESTS := $(filter $(B)/tests/unit/test_cpu_%,$(UNIT_TESTS))

$(CPU_TESTS): $(call objects,tests/unit/cpu_rig.c) | $(LIBCPU)
$(CPU_TESTS): LDLIBS += -L$(dir $(LIBCPU)) -lvgpu-cpu -Wl,-rpath,'$$ORIGIN/../../lib/vgpu'

$(B)/tests/unit/test_private_proof: $(call objects,libvgpu/private/proof.c)
