# SPDX-License-Identifier: MIT
"""Fetches Debian's kernels for the guests, on any Debian or Ubuntu machine.

They are unpacked in a cache, never installed. `kernels.py 6.1` prints where that kernel's headers
are, and `kernels.py tools` where the kselftest harness and checkpatch are. The kernel `debug` is
compiled here, from Debian's source and debug.config.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "vgpu/kernels"
MIRROR = os.environ.get("VGPU_DEBIAN_MIRROR", "http://deb.debian.org")
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
PACKAGES = Path(__file__).with_name("packages").read_text().split()
SERIES = {"6.1": "linux-image-amd64", "6.12": "linux-image-6.12-amd64"}
# Debian 11's. It lacks all that 5.15 and RHEL 9 lack.
OLDEST = "5.10"
SOURCE = "linux-source-6.12"
DEBUG = "debug"
DEBUG_CONFIG = Path(__file__).resolve().with_name("debug.config")
DEBUG_PACKAGES = ["bc", "bison", "flex"]
TOOLS = [
    "tools/testing/selftests/kselftest.h",
    "tools/testing/selftests/kselftest_harness.h",
    "scripts/checkpatch.pl",
    "scripts/const_structs.checkpatch",
    "scripts/spelling.txt",
]


class RigError(Exception):
    """The rig could not do its job. The message says why."""


def say(text: str) -> None:
    print(f"vm: {text}", file=sys.stderr, flush=True)


def call(*command: str | Path, cwd: Path | None = None) -> str:
    """Runs a tool, and returns its output."""
    env = {**os.environ, "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin", "LC_ALL": "C"}
    result = subprocess.run(
        command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if result.returncode:
        said = (result.stdout + result.stderr).decode(errors="replace")
        raise RigError(f"{' '.join(map(str, command))} failed:\n{said}")
    return result.stdout.decode(errors="replace")


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    """Keeps parallel builds from fetching or installing at the same time."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@locked("packages")
def install_packages(names: Sequence[str] = PACKAGES) -> None:
    """Installs the rig's own packages, where they are missing."""
    if not shutil.which("dpkg-query"):
        raise RigError("the guests need a Debian or Ubuntu machine")
    states = call("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\\n")
    missing = [name for name in names if f"{name} installed" not in states.splitlines()]
    if not missing:
        return
    say(f"installing {' '.join(missing)}")
    apt = ["sudo"] if os.geteuid() else []
    apt += ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=300"]
    call(*apt, "update")
    call(*apt, "install", "--yes", "--no-install-recommends", *missing)


class Archive:
    """A suite of Debian, through an apt whose state lies in `folder`, apart from the system's."""

    def __init__(self, folder: Path, suite: str) -> None:
        self.folder = folder
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "empty").mkdir()
        (folder / "status").touch()
        (folder / "sources.list").write_text(
            f"deb [signed-by={KEYRING}] {MIRROR}/debian {suite} main\n"
            f"deb [signed-by={KEYRING}] {MIRROR}/debian-security {suite}-security main\n"
        )
        settings = {
            "Dir::Etc::SourceList": folder / "sources.list",
            "Dir::Etc::SourceParts": folder / "empty",
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": folder / "status",
            "Dir::Cache": folder,
            "APT::Architecture": "amd64",
            "APT::Architectures": "amd64",
            "APT::Default-Release": "",
            "Acquire::Languages": "none",
            "Acquire::Retries": 3,
        }
        (folder / "apt.conf").write_text(
            "#clear APT::Update;\n"
            + "".join(f'{name} "{value}";\n' for name, value in settings.items())
        )
        self.apt("apt-get", "update", "--error-on=any")

    def apt(self, tool: str, *words: str) -> str:
        return call(tool, "-c", self.folder / "apt.conf", *words, cwd=self.folder)

    def needs(self, package: str, *prefixes: str) -> list[str]:
        """The dependencies of `package` whose names start with one of `prefixes`."""
        lines = self.apt("apt-cache", "depends", "--important", package).splitlines()[1:]
        return [name for line in lines if (name := line.split()[-1]).startswith(prefixes)]

    def unpack(self, target: Path, *packages: str) -> None:
        self.apt("apt-get", "download", *packages)
        for deb in self.folder.glob("*.deb"):
            call("dpkg-deb", "--extract", deb, target)
            deb.unlink()

    def source_tarball(self) -> Path:
        self.unpack(self.folder / "source", SOURCE)
        return self.folder / f"source/usr/src/{SOURCE}.tar.xz"


def cached(
    name: str, what: str, fill: Callable[[Archive, Path], None], suite: str = "bookworm"
) -> Path:
    """The cache's folder `name`. It appears whole or not at all."""
    folder = CACHE / name
    if folder.exists():
        return folder
    install_packages()
    with locked(name):
        if not folder.exists():
            say(f"fetching {what} into {folder}")
            with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                draft = Path(scratch, "draft")
                draft.mkdir()
                fill(Archive(Path(scratch, "apt"), suite), draft)
                draft.rename(folder)
    return folder


@dataclass(frozen=True)
class Kernel:
    root: Path
    release: str

    @property
    def image(self) -> Path:
        return self.root / f"boot/vmlinuz-{self.release}"

    @property
    def headers(self) -> Path:
        return self.root / f"usr/src/linux-headers-{self.release}"

    @property
    def busybox(self) -> Path:
        return self.root / "bin/busybox"

    def modules(self, names: list[str]) -> list[Path]:
        """The files of these modules and of what they need, in loading order."""
        options = ["--dirname", str(self.root), "--set-version", self.release, "--config=/dev/null"]
        plan = call("modprobe", *options, "--show-depends", "--all", *names).splitlines()
        files = [Path(line[7:].strip()) for line in plan if line.startswith("insmod ")]
        return list(dict.fromkeys(files))


def kernel_in(root: Path) -> Kernel:
    return Kernel(root, next((root / "lib/modules").iterdir()).name)


def compile_debug_kernel(tree: Path, draft: Path) -> None:
    make = ["env", "-u", "MAKEFLAGS", "make", "--silent", "CC=gcc-12", "HOSTCC=gcc-12"]
    call(*make, "allnoconfig", f"KCONFIG_ALLCONFIG={DEBUG_CONFIG}", cwd=tree)
    wanted = {line for line in DEBUG_CONFIG.read_text().splitlines() if line.startswith("CONFIG_")}
    if dropped := wanted - set((tree / ".config").read_text().splitlines()):
        raise RigError(f"this Linux does not take {' '.join(sorted(dropped))}")
    call(*make, f"--jobs={os.cpu_count()}", "bzImage", "modules", cwd=tree)
    call(*make, f"INSTALL_MOD_PATH={draft}", "modules_install", cwd=tree)
    linux = kernel_in(draft)
    linux.image.parent.mkdir()
    shutil.copy(tree / "arch/x86/boot/bzImage", linux.image)
    keep_headers = f"KBUILD_RUN_COMMAND=scripts/package/install-extmod-build {linux.headers}"
    call(*make, "run-command", keep_headers, cwd=tree)


def debug_kernel() -> Kernel:
    def fill(archive: Archive, draft: Path) -> None:
        install_packages(DEBUG_PACKAGES)
        archive.unpack(draft, "busybox-static")
        call("tar", "-xf", archive.source_tarball(), cwd=archive.folder)
        say("compiling it, which takes about 20 minutes of one core")
        compile_debug_kernel(archive.folder / SOURCE, draft)

    version = hashlib.sha256(DEBUG_CONFIG.read_bytes()).hexdigest()[:8]
    return kernel_in(cached(f"{DEBUG}-{version}", "Debian's Linux source (150 MB)", fill))


def stock_kernel(series: str, package: str, suite: str) -> Kernel:
    def fill(archive: Archive, draft: Path) -> None:
        (image,) = archive.needs(package, "linux-image-")
        release = image.removeprefix("linux-image-")
        headers = f"linux-headers-{release}"
        shared = archive.needs(headers, "linux-headers-", "linux-kbuild-")
        archive.unpack(draft, "busybox-static", image, headers, *shared)
        call("depmod", "--basedir", draft, release)
        makefile = Kernel(draft, release).headers / "Makefile"
        makefile.write_text(makefile.read_text().replace("/usr/src/", f"{CACHE / series}/usr/src/"))

    return kernel_in(cached(series, f"Debian's Linux {series} (about 100 MB)", fill, suite))


def kernel(series: str) -> Kernel:
    if series == DEBUG:
        return debug_kernel()
    if series == OLDEST:
        return stock_kernel(series, "linux-image-amd64", "bullseye")
    return stock_kernel(series, SERIES[series], "bookworm")


def tools() -> Path:
    def fill(archive: Archive, draft: Path) -> None:
        tarball = archive.source_tarball()
        members = [f"{SOURCE}/{name}" for name in TOOLS]
        call("tar", "-xf", tarball, "--occurrence", "--transform=s,.*/,,", *members, cwd=draft)

    return cached("tools", "kselftest and checkpatch from Debian's Linux source (150 MB)", fill)


if __name__ == "__main__":
    try:
        install_packages()
        print(tools() if sys.argv[1] == "tools" else kernel(sys.argv[1]).headers)
    except RigError as error:
        sys.exit(f"vm: {error}")
