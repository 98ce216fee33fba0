"""`compute` and `fuse`: the two ways to run a graph."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, overload

from grkernel.errors import ArgumentError
from grkernel.fusion.caching import Arguments, PlanCache, is_array
from grkernel.fusion.compiler import compile_graph
from grkernel.fusion.lazy_array import LazyArray, lazy
from grkernel.fusion.structure import flatten
from grkernel.runtime.arrays.arithmetic import is_tracing
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.graphs.graph import Graph, capture
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.runtime.wording import describe
from grkernel.tracebacks import hiding_own_frames

WORKSPACES_KEPT = 4


@overload
def compute(array: Any, /) -> DeviceArray: ...
@overload
def compute(*arrays: Any) -> tuple[DeviceArray, ...]: ...
@hiding_own_frames
def compute(*arrays: Any) -> DeviceArray | tuple[DeviceArray, ...]:
    """Evaluate lazy arrays together, into new DeviceArrays: one, or a tuple for several."""
    for each in arrays:
        if not is_array(each):
            fix = "; for several, write compute(*arrays)" * isinstance(each, (list, tuple))
            raise ArgumentError(f"compute: expected a lazy array, got {describe(each)}{fix}")
    results = compile_graph([lazy(each)._node for each in arrays]).run()
    return results[0] if len(results) == 1 else tuple(results)


def stays_lazy(arguments: Any) -> bool:
    """Whether an operation on these adds to a graph, and does not run at once."""
    if is_tracing.get():
        return True
    items: list[Any] = []
    flatten(arguments, items)
    return LazyArray in map(type, items)


class FusedFunction:
    """What `fuse` returns. Call it as you would the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._cache = PlanCache(function, WORKSPACES_KEPT)

    @hiding_own_frames
    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if stays_lazy((arguments, named)):
            return self._function(*arguments, **named)
        return self._cache.run(Arguments(arguments, named))

    def kernels(self, /, *arguments: Any, **named: Any) -> tuple[Kernel, ...]:
        """The kernels that a call with these arguments launches, in order. Nothing runs."""
        return self._cache.compiled(Arguments(arguments, named)).plan.kernels

    def graph(self, /, *arguments: Any, **named: Any) -> Graph:
        """A call with these arguments as a launch graph, which a notebook draws. Nothing runs."""
        given = Arguments(arguments, named)
        self._cache.compiled(given)
        with capture() as graph:
            self._cache.run(given)
        return graph

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return _FusedMethod(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {getattr(self, '__qualname__', describe(self._function))}>"

    def __reduce__(self) -> Any:
        named: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        for part in name.split("."):
            named = getattr(named, part, None)
        if named is self:  # The function has given its name away; this is where pickle finds it.
            self._function.__qualname__ = f"{name}.__wrapped__"
        return fuse, (self._function,)


class _FusedMethod:
    def __init__(self, function: FusedFunction, instance: object) -> None:
        self._call = MethodType(function, instance)
        self.kernels = MethodType(function.kernels, instance)
        self.graph = MethodType(function.graph, instance)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        return self._call(*arguments, **named)


def fuse(function: Callable[..., Any]) -> FusedFunction:
    """Decorates a function that is written with NumPy, so that it runs as a few fused kernels."""
    if not callable(function):
        raise ArgumentError(f"fuse: expected a function, got {describe(function)}")
    return FusedFunction(function)
