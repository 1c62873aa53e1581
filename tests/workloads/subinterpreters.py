"""For each input line, leaks in the main interpreter and in a subinterpreter that the same thread enters."""
import os
import sys
import threading

try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters

SETUP = """
kept = []
def first(size): kept.append(b"x" * size)
def second(size): kept.append(b"x" * size)
"""
kept = []


def in_main(size):
    kept.append(b"x" * size)


def enter(interpreter):
    interpreters.run_string(interpreter, "for _ in range(50): first(70001); second(70002)")


def serve():
    interpreter = None
    for line in sys.stdin:
        for _ in range(50):
            in_main(70000)
        if line.strip() and interpreter is None:
            interpreter = interpreters.create()
            interpreters.run_string(interpreter, SETUP)
        if line.strip() == "enter":
            enter(interpreter)
        elif line.strip() == "enter_in_thread":
            thread = threading.Thread(target=enter, args=(interpreter,))
            thread.start()
            thread.join()
        print("done", flush=True)
    os._exit(0)


serve()
