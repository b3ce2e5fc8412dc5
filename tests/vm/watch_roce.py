# SPDX-License-Identifier: MIT
"""Runs in a guest. Prints each new source, destination and type of service of RoCE on its eth0."""

import os
import socket

EVERY_PROTOCOL = 3
ROCE_PORT = 4791
MANAGEMENT_QUEUE_PAIR = 1


def is_roce_data(packet: bytes) -> bool:
    """For IPv4 with no options."""
    return (
        packet[0] == 0x45
        and packet[9] == socket.IPPROTO_UDP
        and int.from_bytes(packet[22:24], "big") == ROCE_PORT
        and int.from_bytes(packet[33:36], "big") != MANAGEMENT_QUEUE_PAIR
    )


def main() -> None:
    seen = set()
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as wire:
        wire.bind(("eth0", EVERY_PROTOCOL))
        print(os.getpid(), "watching")
        while packet := wire.recv(64):
            path = socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20]), packet[1]
            if is_roce_data(packet) and path not in seen:
                seen.add(path)
                print(*path)


if __name__ == "__main__":
    main()
