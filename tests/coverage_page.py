# SPDX-License-Identifier: MIT
"""Runs the conformance cases through a link, and writes which entry points they showed to work."""

import argparse
import sys
import tempfile
import textwrap
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from pathlib import Path

from generator import headers, table
from generator.table import Call

from harness import APPS, BUILD, CONFORMANCE, ROOT, Daemon, conformance_cases, make_key, output

CLASSES = {
    "local": "answered in the client",
    "cached": "a round trip the first time",
    "queued": "no round trip; a failure on the host comes with the next synchronising call",
    "waited": "a round trip",
}

METHOD = """\
An entry point counts only if it returned success to a [conformance case](testing.md) that passed
over `tcp`; a library preloaded into the test program notes which did. The cases check each call's
effect, but hints (cache, profiler, advice) have none that they could see, and pass if work still
runs. **The driver behind the link is the CPU device, not a GPU**; tensor maps and cluster queries
use its dry run. An API name is what `cuGetProcAddress` takes, and counts if the ABI name that it
gives for CUDA 13.0 does. The `_ptsz` and `_ptds` variants call the plain ones, and are not counted.
"""


def measure(folder: Path) -> set[str]:
    key = make_key(folder / "key")
    cases = {name: flags for name, flags in conformance_cases().items() if "large" not in flags}
    with (
        Daemon(key) as one_device,
        Daemon(key, "cpu:2") as two_devices,
        Daemon(key, env={"VGPU_CPU_DRY_RUN": "sm_100"}) as dry_run,
        ThreadPoolExecutor(2) as pool,
    ):
        hosts = {"two-devices": two_devices, "sm-90": dry_run}

        def successes(case: str) -> list[str]:
            host = next((hosts[flag] for flag in cases[case] if flag in hosts), one_device)
            record = folder / case
            record.touch()
            recording = [f"LD_PRELOAD={APPS}/shims/recorder.so", f"RECORDER_FILE={record}"]
            said = output(host.run("env", *recording, CONFORMANCE, case)).splitlines()
            return record.read_text().split() if f"ok {case}" in said else []

        return {name for names in pool.map(successes, cases) for name in names}


def listed(calls: Iterable[Call]) -> str:
    return ", ".join(f"`{call.name}`" for call in calls)


def item(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="- ", subsequent_indent="  ") + "\n"


def share(label: str, calls: list[Call], tested: set[str]) -> str:
    working = sum(call.name in tested for call in calls)
    refused = sum(call.kind == "unsupported" for call in calls)
    untested = len(calls) - working - refused
    percent = 1000 * working // len(calls) / 10
    return f"| {label} | {len(calls)} | {working} | {untested} | {refused} | **{percent}%** |\n"


def summary(calls: list[Call], tested: set[str]) -> str:
    counted = [call for call in calls if call.why != "interop"]
    newest = {headers.api_name(c.name): c for c in sorted(counted, key=lambda c: c.name)}
    return (
        "| Outside interop | All | Work | Untested | Unsupported | Share that works |\n"
        "|---|--:|--:|--:|--:|--:|\n"
        + share("API names", list(newest.values()), tested)
        + share("ABI names, 64-bit", [call for call in counted if call.why != "32-bit"], tested)
        + share("ABI names, all", counted, tested)
    )


def by_class(calls: list[Call]) -> str:
    groups = {kind: listed(call for call in calls if call.kind == kind) for kind in CLASSES}
    return "".join(item(f"**{kind}**: {names}") for kind, names in groups.items() if names)


def page(calls: list[Call], tested: set[str]) -> str:
    untested = [c for c in calls if c.kind != "unsupported" and c.name not in tested]
    reasons = {why: listed(c for c in calls if c.why == why) for why in table.REASONS}
    sections = groupby((c for c in calls if c.name in tested), key=lambda c: c.section)
    parts = [
        "<!-- SPDX-License-Identifier: MIT -->\n# Coverage of the driver API\n",
        "Each entry point of CUDA 13.0. `make coverage-page` writes this page, and `make test`\n"
        "fails if it is stale or if fewer than 90% of the API names work.\n",
        summary(calls, tested),
        METHOD,
        "| Class | Usual cost |\n|---|---|\n"
        + "".join(f"| {kind} | {cost} |\n" for kind, cost in CLASSES.items()),
        "## Unsupported\n",
        "These return `CUDA_ERROR_NOT_SUPPORTED`, and say so once on standard error. So does a\n"
        "call that a newer toolkit adds, or that the host's driver lacks.\n",
        "".join(
            item(f"**{why}**: {table.REASONS[why]} {names}")
            for why, names in reasons.items()
            if names
        ),
        "## Untested\n",
        "These are written, but no case has seen them succeed.\n",
        by_class(untested),
        "## Tested\n",
        *(f"### {title}\n\n{by_class(list(members))}" for title, members in sections),
    ]
    return "\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path, help="the file to write")
    target = parser.parse_args().page

    toolkit = headers.parse((BUILD / "gen/api/toolkit.i").read_text())
    calls = table.read(ROOT / "libvgpu/api/calls.table", toolkit)
    with tempfile.TemporaryDirectory() as folder:
        try:
            tested = measure(Path(folder))
        except AssertionError as failure:
            sys.exit(f"a case failed, so the page is not written: {failure}")
    target.write_text(page([call for call in calls if call.why != "newer"], tested))


if __name__ == "__main__":
    main()
