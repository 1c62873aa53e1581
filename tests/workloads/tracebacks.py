"""For each line of input: leaks blocks from many kinds of caller, and prints the traceback of each."""

import asyncio
import ctypes
import importlib
import json
import logging
import re
import sys
import threading
from types import FrameType
from typing import Any, Iterator, Optional

BLOCK_BYTES = 70000
libc = ctypes.CDLL(None)
tracebacks: list[str] = []


def record_traceback(frame: Optional[FrameType], _block: int) -> int:
    frames = []
    while frame:
        code = frame.f_code
        frames.append(f"{getattr(code, 'co_qualname', code.co_name)} {code.co_filename}:{frame.f_lineno}")
        frame = frame.f_back
    tracebacks.append(" < ".join(frames))
    return 0


def leak(*_: Any) -> int:
    return record_traceback(sys._getframe(), libc.malloc(BLOCK_BYTES))


class Basket:
    def __init__(self) -> None:
        leak()

    @property
    def größe(self) -> int:
        return leak()

    def __getitem__(self, index: int) -> list[int]:
        return [leak() for _ in range(index)]


def 递归(depth: int) -> int:
    if depth:
        return 递归(
            depth - 1,
        )
    return leak()


def inner_generator() -> Iterator[int]:
    yield leak()
    yield leak()


def outer_generator() -> Iterator[int]:
    yield from inner_generator()


async def handler() -> None:
    await asyncio.sleep(0)
    leak()


async def serve() -> None:
    await asyncio.gather(handler(), handler())
    await handler()


def compare(_left: int, _right: int) -> int:
    return leak()


def sort_in_c() -> None:
    callback = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(compare)
    libc.qsort((ctypes.c_int * 2)(), 2, 4, callback)


class Finder:
    @staticmethod
    def find_spec(*_: Any) -> None:
        leak()


def call_through_stdlib() -> None:
    json.dumps({"a": [object()]}, default=leak, indent=1)
    re.sub("a", lambda _: str(leak()), "aa")
    logger = logging.Logger("shop")
    logger.addFilter(leak)
    logger.warning("filtered")
    sys.meta_path.insert(0, Finder)  # type: ignore[arg-type]
    importlib.import_module("colorsys")
    del sys.meta_path[0]


def run_short_lived_code() -> None:
    for i in range(20):
        exec(compile("x = 1\n" * (i or 400) + "leak()", f"generated{i}.py", "exec"))


def run() -> None:
    # Often enough for the interpreter to specialize each call.
    for _ in range(40):
        basket = Basket()
        _ = basket.größe, basket[2], list(outer_generator()), sorted([1, 2], key=leak)
        try:
            raise ValueError
        except ValueError:
            leak()
    递归(60)
    asyncio.run(serve())
    sort_in_c()
    call_through_stdlib()
    run_short_lived_code()
    threads = [threading.Thread(target=lambda: [递归(i) for i in range(20)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


print("ready", flush=True)
for _ in sys.stdin:
    run()
    print(*tracebacks, "done", sep="\n", flush=True)
