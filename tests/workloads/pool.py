"""For each line of input: a pool's threads keep objects from coroutines, generators and deep calls."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator

COUNT = 200
kept: list[bytes] = []


def keep(size: int) -> None:
    for _ in range(COUNT):
        kept.append(b"x" * size)


def generator(size: int) -> Iterator[None]:
    yield keep(size)
    yield keep(size + 1)


async def coroutine(size: int) -> None:
    await asyncio.sleep(0)
    for _ in generator(size):
        pass


def deep(depth: int, size: int) -> None:
    return deep(depth - 1, size) if depth else keep(size)


async def serve(size: int) -> None:
    await coroutine(size)
    await coroutine(size + 2)
    deep(200, size + 4)


with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
    print("ready", sys.getsizeof(b""), flush=True)
    for _ in sys.stdin:
        for task in [first.submit(asyncio.run, serve(300)), second.submit(asyncio.run, serve(305))]:
            task.result()
        print("done", flush=True)
