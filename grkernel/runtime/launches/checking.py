"""How closely a device that can watch its kernels does so."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache

from grkernel.errors import ArgumentError, KernelFault

LEVELS = ("off", "bounds", "all")

_chosen: ContextVar[str | None] = ContextVar("grkernel_check", default=None)
# The seconds after which such a device stops a launch, with `overdue`.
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


def overdue(seconds: float) -> KernelFault:
    return KernelFault(
        f"the launch was stopped at timeout={seconds:g}; give more seconds if it is only slow"
    )


def check(level: str) -> AbstractContextManager[None]:
    """Choose the CPU device's checks for the launches in a `with` block: off, bounds or all."""
    return _checking(_validated(level, "check"))


@contextmanager
def _checking(level: str) -> Iterator[None]:
    token = _chosen.set(level)
    try:
        yield
    finally:
        _chosen.reset(token)
