"""Waiting for something to come true, but never for ever."""

import time
from collections.abc import Callable

from bench.errors import BenchError


def until(is_true: Callable[[], bool], patience_s: float, poll_s: float, complaint: str) -> None:
    deadline = time.monotonic() + patience_s
    while not is_true():
        if time.monotonic() > deadline:
            raise BenchError(complaint)
        time.sleep(poll_s)
