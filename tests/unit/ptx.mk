# SPDX-License-Identifier: MIT
PTX_TESTS := $(filter $(B)/tests/unit/test_ptx_%,$(UNIT_TESTS))

$(PTX_TESTS): $(PTX_OBJECTS) $(call objects,tests/unit/ptx_rig.c)
$(PTX_TESTS): LDLIBS += $(PTX_LIBS)
$(call objects,tests/unit/test_ptx_float.c): VGPU_CFLAGS += -frounding-math -ffp-contract=off
