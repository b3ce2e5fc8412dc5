# SPDX-License-Identifier: MIT
$(B)/tests/unit/test_twin: $(TWIN_OBJECTS)
