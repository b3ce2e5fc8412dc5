# SPDX-License-Identifier: MIT
MOCK_NVML := $(B)/tests/apps/mock_nvml/libnvidia-ml.so.1

$(B)/obj/tests/apps/mock_nvml/mock.o: VGPU_CPPFLAGS += $(NVML_CPPFLAGS)

$(MOCK_NVML): $(B)/obj/tests/apps/mock_nvml/mock.o
	@mkdir -p $(@D)
	$(CC) -shared $(LDFLAGS) -o $@ $^

test-programs: $(MOCK_NVML) $(LIBNVML)
