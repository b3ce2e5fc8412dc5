# SPDX-License-Identifier: MIT
$(B)/tests/unit/test_place: $(call objects,libvgpu/api/place.c tools/vgpud/worker/copy/piece.c)
$(B)/obj/tests/unit/test_place.o: | $(API_FILES)
