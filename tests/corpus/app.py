"""A Python service."""

import functools
import json
import multiprocessing
import os
import sys

import load

responses: list[bytes] = []
readings: list[list[tuple[float, str]]] = []
thumbnails: dict[int, bytearray] = {}


@functools.lru_cache(maxsize=40)
def render(number: int) -> str:
    rows = [{"id": number + i, "name": f"user-{i}"} for i in range(40)]
    return json.dumps(sorted(json.loads(json.dumps(rows)), key=lambda row: str(row["name"])))


def respond(number: int) -> int:
    """Retains blocks above the 512-byte pymalloc limit, which come from malloc()."""
    for _ in range(8):
        responses.append(render(number).encode() * 4)  # cause: python-list
    return 8 * sys.getsizeof(responses[-1])


def measure(number: int) -> int:
    """Retains objects below the 512-byte pymalloc limit, which come from its arenas."""
    render(number)
    readings.append([(i * 0.5, f"{number:0200}") for i in range(150)])  # cause: python-objects
    return sys.getsizeof(readings[-1]) + 150 * sum(map(sys.getsizeof, (readings[-1][0], *readings[-1][0])))


def resize(number: int) -> int:
    render(number)
    thumbnails[number] = bytearray(b"pixel") * 5000  # cause: python-workers
    return sys.getsizeof(thumbnails[number])


def main(case: str) -> None:
    pool = multiprocessing.get_context("fork").Pool(3) if case == "python-workers" else None
    leaked = 0

    def tick(number: int) -> int:
        nonlocal leaked
        if pool:
            leaked += sum(pool.map(resize, (2 * number, 2 * number + 1)))
        elif case == "python-objects":
            leaked += measure(number)
        elif case == "python-list":
            leaked += respond(number)
        else:
            respond(number)
            del responses[:-800]
        return leaked

    load.run(os.getpid(), tick)


main(sys.argv[1])
