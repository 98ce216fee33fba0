"""The level of the sanitizer's checks, and the time limit of a launch."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar, Token
from functools import cache, wraps
from typing import Any

from grkernel.errors import ArgumentError, KernelFault

LEVELS = ("off", "bounds", "all")

_chosen: ContextVar[str | None] = ContextVar("grkernel_check", default=None)
# The seconds after which the CPU device stops a launch, with `overdue`.
time_limit: ContextVar[float | None] = ContextVar("grkernel_time_limit", default=None)


def _validated(level: object, where: str) -> str:
    if isinstance(level, str) and level.strip().lower() in LEVELS:
        return level.strip().lower()
    raise ArgumentError(f"{where}: the level must be 'off', 'bounds' or 'all', got {level!r}")


@cache
def _default_level() -> str:
    return _validated(os.environ.get("GRKERNEL_CHECK") or "bounds", "GRKERNEL_CHECK")


def current_level() -> str:
    return _chosen.get() or _default_level()


def at_least_bounds() -> AbstractContextManager[None]:
    """For a launch on copies of the user's arrays, which must not reach the originals."""
    return check("bounds" if current_level() == "off" else current_level())


def overdue(seconds: float, **facts: object) -> KernelFault:
    return KernelFault(
        f"the launch was stopped at timeout={seconds:g}; give more seconds if it is only slow",
        kind="timeout",
        **facts,
    )


def check(level: str) -> AbstractContextManager[None]:
    """Choose the CPU device's checks for the launches in a `with` block: off, bounds or all."""
    return _Checking(_validated(level, "check"))


class _Checking:
    """It warns if it is dropped unused, as a coroutine does that was never awaited."""

    def __init__(self, level: str) -> None:
        self._level, self._is_used = level, False
        self._tokens: list[Token[str | None]] = []

    def __enter__(self) -> None:
        self._is_used = True
        self._tokens.append(_chosen.set(self._level))

    def __exit__(self, *exception: object) -> None:
        _chosen.reset(self._tokens.pop())

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        self._is_used = True

        @wraps(function)
        def checked(*arguments: Any, **named: Any) -> Any:
            with _Checking(self._level):
                return function(*arguments, **named)

        return checked

    def __repr__(self) -> str:
        return f"<{self._advice()}>"

    def __del__(self) -> None:
        if not self._is_used:
            warnings.warn(self._advice(), RuntimeWarning, stacklevel=2)

    def _advice(self) -> str:
        return (
            f"check({self._level!r}) has no effect by itself; put the launches in `with "
            f"grkernel.check({self._level!r}):`, or set GRKERNEL_CHECK={self._level}"
        )
