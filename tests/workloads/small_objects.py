"""For each line of input: keeps some small objects, and makes many more that it drops."""

import sys
import threading

kept: list[object] = [None] * 5000


def keep(count: int) -> None:
    for i in range(count):
        kept[i] = b"x" * (100 + i % 2)


def lock(count: int) -> None:
    for i in range(count):
        kept[4000 + i] = threading.Lock()


def churn(count: int) -> None:
    for i in range(count):
        words = str([i * 1000, (i / 3, {"key": i})]).split()
        words += [word.upper() * 40 for word in words]


print("ready", sys.getsizeof(b"x" * 100), flush=True)
for _ in sys.stdin:
    churn(300)
    keep(4000)
    lock(100)
    churn(300)
    print("done", flush=True)
