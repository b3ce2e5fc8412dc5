# SPDX-License-Identifier: MIT
# One program, as it is and with each sanitizer. The libraries that it loads have none.
CRAMPED := $(B)/tests/apps/cramped
CRAMPED_SANITIZED := $(CRAMPED)-address $(CRAMPED)-thread

$(CRAMPED): $(B)/obj/tests/apps/cramped/cramped.cu.o
	@mkdir -p $(@D)
	$(NVCC) -o $@ $<

$(CRAMPED_SANITIZED): $(CRAMPED)-%: tests/apps/cramped/cramped.cu tests/apps/app.cuh
	@mkdir -p $(@D)
	$(NVCC) -O1 -g $(NVCC_WARNINGS) -Xcompiler -fsanitize=$* -o $@ $<

test-programs: $(CRAMPED) $(CRAMPED_SANITIZED)
