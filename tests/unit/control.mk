# SPDX-License-Identifier: MIT
CONTROL_UNIT_TESTS := $(patsubst %.c,$(B)/%,$(wildcard tests/unit/test_control_*.c))

$(CONTROL_UNIT_TESTS): $(LIBLINK_CLIENT)
$(CONTROL_UNIT_TESTS): LDLIBS += $(LIBLINK_CLIENT_LIBS)
