"""Threads that play other ranks, and programs that run in an interpreter of their own."""

import random
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import Future

import verbcast

PATIENCE = 60  # seconds; only a test that fails waits it out


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def in_thread(function, *arguments, **options):
    """Returns a Future, whose `thread` does the call."""
    def work():
        try:
            future.set_result(function(*arguments, **options))
        except BaseException as error:
            future.set_exception(error)

    future = Future()
    future.thread = threading.Thread(target=work, daemon=True)
    future.thread.start()
    return future


def together(function, items):
    return [each.result(PATIENCE) for each in [in_thread(function, item) for item in items]]


def exchanges(size):
    """An allgather among threads, as one callable for each rank."""
    places, barrier = [None] * size, threading.Barrier(size, timeout=PATIENCE)

    def of_rank(rank):
        def exchange(mine):
            places[rank] = mine
            barrier.wait()
            everyones = list(places)
            barrier.wait()
            return everyones
        return exchange
    return [of_rank(rank) for rank in range(size)]


def form_teams(size, **options):
    ways = exchanges(size)
    return together(lambda rank: verbcast.Team(rank, size, ways[rank], **options), range(size))


def is_lent(array):
    """Whether a bytearray refuses to be resized."""
    try:
        array.append(0)
    except BufferError:
        return True
    array.pop()
    return False


def run_program(text, *arguments, stderr=""):
    """It must exit with 0. The allocator's debug mode makes a use after free, or without the GIL,
    show. Returns the standard output."""
    result = subprocess.run(
        [sys.executable, "-X", "dev", "-W", "ignore", "-c", textwrap.dedent(text), *arguments],
        capture_output=True, text=True, timeout=PATIENCE)
    assert result.returncode == 0 and result.stderr == stderr, result
    return result.stdout
