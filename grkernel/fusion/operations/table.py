"""Which function stands in for which of NumPy's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

FUNCTIONS: dict[Function, Function] = {}
# These use only an array's attributes and views, so they serve a DeviceArray as they are.
WITHOUT_KERNELS: set[Function] = set()


def implements(*functions: Function, needs_kernel: bool = True) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        if not needs_kernel:
            WITHOUT_KERNELS.update(functions)
        return implementation

    return register
