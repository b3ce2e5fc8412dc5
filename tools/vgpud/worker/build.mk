# SPDX-License-Identifier: MIT
WORKER_OBJECTS := $(call objects,$(wildcard tools/vgpud/worker/*.c tools/vgpud/worker/*/*.c) \
	$(API)/handlers.c) $(API_OBJECTS) $(TWIN_OBJECTS)

$(WORKER_OBJECTS): | $(API_FILES)
