"""The paced loop of the Python cases and of the servers' clients. cases.h specifies the output."""

import signal
import sys
import time
from collections.abc import Callable


def run(pid: int, tick: Callable[[int], int]) -> None:
    """Calls tick(number) 20 times a second. It returns the bytes leaked so far."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    for number in range(6000):
        print(pid, tick(number), flush=True)
        time.sleep(0.05)
