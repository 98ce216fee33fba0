"""The version of the form in which arrays, textures, kernels and modules are pickled."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from grkernel.errors import UnsupportedError

# Pickles name this module, so it must not move. Raise the number when a pickled class moves,
# or changes what it pickles; earlier formats must still load.
FORMAT = 3

# For each format, the modules that earlier ones name, and where they went.
_MOVED = {
    3: {
        "compiler.binary": "compiler.binaries.binary",
        "runtime.configuration": "runtime.launches.configuration",
        "runtime.launcher": "runtime.launches.launcher",
        "runtime.routine": "runtime.kernels.routine",
        "runtime.texture": "runtime.textures.texture",
        "runtime.variables": "runtime.kernels.variables",
    }
}


class _Format:
    """It comes first in a pickle, so it is checked before anything else is rebuilt."""

    def __reduce__(self) -> tuple[Any, ...]:
        return require_format, (FORMAT,)


def reduced(make: Callable[..., Any], *arguments: object) -> tuple[Any, ...]:
    return restore, (_Format(), make, *arguments)


def restore(_format: None, make: Callable[..., Any], *arguments: object) -> Any:
    return make(*arguments)


def require_format(number: int) -> None:
    if number not in range(1, FORMAT + 1):
        raise UnsupportedError(
            f"this object was pickled in format {number}, and this grkernel reads formats 1 to "
            f"{FORMAT}; install the same version of grkernel on both sides"
        )
    for later in range(number + 1, FORMAT + 1):
        for old, new in _MOVED.get(later, {}).items():
            sys.modules[f"grkernel.{old}"] = import_module(f"grkernel.{new}")
