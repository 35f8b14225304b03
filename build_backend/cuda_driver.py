"""Asks NVIDIA's driver what it supports and which cards it has."""

import ctypes
from typing import NamedTuple

_MAJOR, _MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


class Driver(NamedTuple):
    major: int
    minor: int
    cards: list[int]  # Their architectures, such as 90 for an H100. A login node may have none.


def find() -> Driver | None:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        failed = getattr(cuda, function)(ctypes.byref(answer), *arguments)
        return 0 if failed else answer.value

    if not (version := ask("cuDriverGetVersion")):  # The toolkit's stub library has no version.
        return None
    cuda.cuInit(0)  # If this fails, so does the count.
    cards = {
        10 * ask("cuDeviceGetAttribute", _MAJOR, card) + ask("cuDeviceGetAttribute", _MINOR, card)
        for card in (ask("cuDeviceGet", index) for index in range(ask("cuDeviceGetCount")))
    }
    return Driver(version // 1000, version % 1000 // 10, sorted(cards))
