# SPDX-License-Identifier: MIT
$(B)/tests/unit/test_twin: $(call objects,libvgpu/api/twin.c)
