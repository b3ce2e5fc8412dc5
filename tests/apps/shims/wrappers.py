# SPDX-License-Identifier: MIT
"""Prints a wrapper for each entry point in the preprocessed headers that it is given."""

import sys
from pathlib import Path

from generator import headers

print('#include "api/driver.h"\n#include "tests/apps/shims/recorder.h"')
for call in headers.parse(Path(sys.argv[1]).read_text()).prototypes.values():
    print(f"{call.declaration()} {{ RECORD({', '.join([call.name, *call.arguments])}); }}")
