# SPDX-License-Identifier: MIT
"""Turns the toolkit's headers and calls.table into C for both ends of a link."""
