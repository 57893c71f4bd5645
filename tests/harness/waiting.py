"""Polls for what the broker does in its own time."""

import time
from collections.abc import Callable
from typing import TypeVar

from .process import TIMEOUT_S

T = TypeVar("T")


def await_that(look: Callable[[], T], is_reached: Callable[[T], object]) -> T:
    """Gives the first sight that passes. A failure shows the last."""
    deadline = time.monotonic() + TIMEOUT_S
    while not is_reached(seen := look()):
        assert time.monotonic() < deadline, f"after {TIMEOUT_S} s it was still {seen!r:.2000}"
        time.sleep(0.1)
    return seen


def await_equal(look: Callable[[], T], wanted: T) -> None:
    await_that(look, lambda seen: seen == wanted)


def wait_until(is_reached: Callable[[], object], goal: str) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not is_reached():
        assert time.monotonic() < deadline, f"waited in vain for {goal}"
        time.sleep(0.05)
