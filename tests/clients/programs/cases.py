# SPDX-License-Identifier: MIT
"""Runs the functions that the command line names, and prints "NAME: ok" after each."""

import sys


def run(namespace):
    for name in sys.argv[1:]:
        namespace[name]()
        print(f"{name}: ok", flush=True)
