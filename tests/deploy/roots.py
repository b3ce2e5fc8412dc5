# SPDX-License-Identifier: MIT
"""Fresh Debian systems in folders, by default of this machine's release. They need root."""

import hashlib
import platform
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import kernels
from kernels import MIRROR, RigError, call, say

CACHE = kernels.CACHE.with_name("roots")
SUITE = platform.freedesktop_os_release().get("VERSION_CODENAME", "")
INSTALL = "apt-get -qq install --no-install-recommends"
MACHINE_PACKAGES = Path(__file__).with_name("packages").read_text().split()
ALONE = ["unshare", "--mount", "--pid", "--uts", "--ipc", "--kill-child"]

# Takes the layers' folder, the base and a command. The mounts and all processes end with it.
MOUNT = """
cd "$1"
mount -t overlay -o "lowerdir=$2,upperdir=upper,workdir=work" overlay merged
mount -t proc proc merged/proc
shift 2
exec "$@"
"""
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
ENVIRONMENT = [f"PATH={PATH}", "DEBIAN_FRONTEND=noninteractive", "LC_ALL=C"]


class Root:
    """A system that starts as `base`, and keeps its changes in `folder`."""

    def __init__(self, base: Path, folder: Path) -> None:
        self.base, self.folder = base, folder
        for name in ("upper", "work", "merged"):
            (folder / name).mkdir(parents=True)

    def _mounted(self, *command: str | Path) -> list[str | Path]:
        return [*ALONE, "sh", "-ec", MOUNT, "sh", self.folder, self.base, *command]

    def outside(self, *command: str | Path) -> str:
        """Runs one of this machine's programs, which finds the system's files in `merged`."""
        return call(*self._mounted(*command))

    def run(self, script: str) -> subprocess.CompletedProcess[str]:
        command = self._mounted(
            "chroot", "merged", "env", "-i", *ENVIRONMENT, "bash", "-ec", script
        )
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=3600,
            check=False,
        )

    def must(self, script: str) -> str:
        """The output of a script that has to succeed."""
        result = self.run(script)
        if result.returncode:
            said = result.stdout + result.stderr
            raise RigError(f"status {result.returncode} from: {script}\n{said}")
        return result.stdout

    def put(self, folder: str, *files: Path) -> None:
        self.outside("install", "-D", "-t", f"merged{folder}", *files)

    def files(self) -> set[str]:
        """Every path but those of logs and of the package manager's own records."""
        skipped = ["/proc", "/var/log", "/var/lib/dpkg", "/var/lib/apt", "/var/cache/apt"]
        prune = " -o ".join(f"-path {path}" for path in skipped)
        return set(self.must(rf"find / \( {prune} \) -prune -o -print").splitlines())


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """The cache's folder `name`. It appears whole or not at all."""
    folder = CACHE / name
    if not folder.exists():
        say(f"making a Debian root in {folder}")
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            fill(Path(scratch, "draft"))
            Path(scratch, "draft").rename(folder)
    return folder


def minimal(suite: str = SUITE) -> Path:
    """What debootstrap makes, set up to start no daemon when it installs one."""

    def fill(draft: Path) -> None:
        # It mounts and unmounts, and the draft of a failed run is deleted with all that is in it.
        bootstrap = [*ALONE, "--mount-proc", "debootstrap", "--variant=minbase"]
        call(*bootstrap, suite, draft, f"{MIRROR}/debian")
        (draft / "etc/apt/sources.list").write_text(
            f"deb {MIRROR}/debian {suite} main\n"
            f"deb {MIRROR}/debian-security {suite}-security main\n"
        )
        shutil.copy("/etc/hosts", draft / "etc")
        (draft / "etc/dpkg/dpkg.cfg.d/no-sync").write_text("force-unsafe-io\n")
        (draft / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (draft / "usr/sbin/policy-rc.d").chmod(0o755)

    return cached(f"{suite}-minimal", fill)


def machine() -> Path:
    """A system that can boot, with Podman, Slurm and what vgpu's packages need."""
    # An initramfs with every driver would take an emulated machine long to unpack.
    script = f"""
        mkdir -p /etc/initramfs-tools/conf.d
        echo MODULES=list >/etc/initramfs-tools/conf.d/small
        printf '%s\\n' virtio_pci virtio_blk ext4 >/etc/initramfs-tools/modules
        apt-get -qq update
        {INSTALL} {" ".join(MACHINE_PACKAGES)}
        apt-get clean
    """

    def fill(draft: Path) -> None:
        root = Root(minimal(), draft.with_name("layers"))
        root.must(script)
        root.outside("cp", "--archive", "--one-file-system", "merged", draft)

    return cached(f"{SUITE}-machine-{hashlib.sha256(script.encode()).hexdigest()[:8]}", fill)
