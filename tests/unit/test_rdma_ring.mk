# SPDX-License-Identifier: MIT
$(B)/tests/unit/test_rdma_ring: $(B)/obj/libvgpu/link/rdma_ring.o
