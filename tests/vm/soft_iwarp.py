# SPDX-License-Identifier: MIT
"""Prints where Soft-iWARP's module is. Debian leaves it out, so this compiles Debian's source."""

import shutil
import sys
from pathlib import Path

from kernels import SOURCE, Archive, RigError, cached, call, kernel

SERIES = "6.12"
FOLDER = f"{SOURCE}/drivers/infiniband/sw/siw"


def module() -> Path:
    linux = kernel(SERIES)

    def fill(archive: Archive, draft: Path) -> None:
        call("tar", "-xf", archive.source_tarball(), "--occurrence", FOLDER, cwd=archive.folder)
        source = archive.folder / FOLDER
        make = ["env", "-u", "MAKEFLAGS", "make", f"M={source}", "CONFIG_RDMA_SIW=m"]
        call(*make, "CONFIG_DEBUG_INFO_BTF_MODULES=", "-C", linux.headers, "modules")
        shutil.copy(source / "siw.ko", draft)

    what = "Soft-iWARP from Debian's Linux source (150 MB)"
    return cached(f"siw-{linux.release}", what, fill) / "siw.ko"


if __name__ == "__main__":
    try:
        print(module())
    except RigError as error:
        sys.exit(f"vm: {error}")
