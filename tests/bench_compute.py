# SPDX-License-Identifier: MIT
"""Runs the compute library's benchmark through vgpu, on paced CPU devices."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

PROGRAM = harness.BUILD / "bench/compute"
# Each part's hosts: how many GPUs, and where the model has them.
PARTS = {
    "skeletons": [(1, "local")],
    "pipeline": [(1, "local")],
    "planner": [(1, "local"), (1, "remote")],
    "scaling": [(8, "local")],
}


def run_part(part: str, options: argparse.Namespace, folder: Path) -> int:
    key = harness.make_key(folder / f"{part}.key")
    env = {
        **harness.library_path(harness.TOOLKIT / "lib64"),
        "VGPU_COMPUTE_CACHE": str(folder / part),
    }
    with contextlib.ExitStack() as stack:
        hosts = [
            stack.enter_context(
                harness.Daemon(
                    key,
                    f"cpu:{count}",
                    {"VGPU_CPU_PACE": str(options.pace), "VGPU_CPU_PACE_LINK": link},
                )
            )
            for count, link in PARTS[part]
        ]
        wrapper = hosts[0].wrapper("tcp", [host.gpu() for host in hosts])
        cases = ["-f", str(options.cases[0]), "-l", str(options.cases[1])]
        return subprocess.call([*wrapper, PROGRAM, *cases, part], env=harness.environment(env))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--pace", type=int, default=10_000, help="the slow-down (default: 10000)")
    parser.add_argument(
        "--cases",
        type=int,
        nargs=2,
        default=[0, 41],
        metavar="N",
        help="the planner's first and last",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; the parts are {', '.join(PARTS)}")
    print("These figures are modelled: paced CPU devices stand in for GPUs.", file=sys.stderr)
    print(f"modelled_slow_down {options.pace}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        return max(run_part(part, options, Path(folder)) for part in options.parts or PARTS)


if __name__ == "__main__":
    sys.exit(main())
