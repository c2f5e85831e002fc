"""Gives freed memory back to the system."""

import ctypes
import sys

_M_ARENA_MAX = -8


def share_arenas() -> None:
    """Call it before any thread starts. Each would get an arena that keeps its own peak, out of
    `trim`'s reach: 340 MB of free memory after two minutes of mixed work."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_ARENA_MAX, 2)


def trim() -> None:
    """glibc keeps the heap of the busiest moment for ever, unless asked. It takes about 20 ms."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
