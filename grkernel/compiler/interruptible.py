"""Runs a long call into C on a thread of its own, so that Ctrl-C need not wait for it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TypeVar

from grkernel import forking

_Result = TypeVar("_Result")

# NVRTC recurses on long expressions and chains of `else if`. Only the pages that it uses count.
STACK_BYTES = 512 << 20

_sizing = forking.new_lock()


def interruptibly(call: Callable[[], _Result], cancel: Callable[[], None]) -> _Result:
    """After Ctrl-C the call continues in the background, until it ends or `cancel` stops it."""
    results: list[_Result] = []
    errors: list[BaseException] = []
    ended = threading.Event()

    def run() -> None:
        try:
            with forking.delayed():
                results.append(call())
        except BaseException as error:
            errors.append(error)
        finally:
            ended.set()

    thread = threading.Thread(target=run, name="grkernel-compiler", daemon=True)
    try:
        try:
            _start(thread)
        except RuntimeError:  # Python is exiting, or has no thread to spare.
            run()
        ended.wait()
    except BaseException:
        cancel()
        raise
    if errors:
        raise errors[0]
    return results[0]


def _start(thread: threading.Thread) -> None:
    with _sizing:
        usual = threading.stack_size(STACK_BYTES)
        try:
            thread.start()
        finally:
            threading.stack_size(usual)
