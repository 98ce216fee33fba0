"""`compute` and `fuse`: the two ways to run a graph."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import MethodType
from typing import Any, overload

from grkernel.entry_points import entry_point
from grkernel.errors import ArgumentError
from grkernel.fusion.compiler import compile_graph
from grkernel.fusion.host_views import arithmetic_on_device, plain
from grkernel.fusion.lazy_array import LazyArray, is_array, lazy
from grkernel.fusion.stand_ins import StandIns
from grkernel.fusion.structure import flatten, leaves, rebuild
from grkernel.fusion.tracing.plans import PlanCache
from grkernel.fusion.tracing.trace import Trace, deferring
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.arrays.backend import running_trace
from grkernel.runtime.graphs.graph import Graph, capture
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.runtime.submit import recorder
from grkernel.wording import describe

PLANS_KEPT, WORKSPACES_KEPT = 256, 4


@overload
def compute(array: Any, /) -> DeviceArray: ...
@overload
def compute(*arrays: Any) -> tuple[DeviceArray, ...]: ...
@entry_point
def compute(*arrays: Any) -> DeviceArray | tuple[DeviceArray, ...]:
    """Evaluate lazy arrays together, into new DeviceArrays: one, or a tuple for several."""
    for each in arrays:
        if not is_array(each):
            fix = "; for several, write compute(*arrays)" * isinstance(each, (list, tuple))
            raise ArgumentError(f"compute: expected a lazy array, got {describe(each)}{fix}")
    results = compile_graph([lazy(each)._node for each in arrays]).run()
    return results[0] if len(results) == 1 else tuple(results)


def holds_lazy(value: Any) -> bool:
    return LazyArray in map(type, leaves(value))


def _computed(value: Any) -> Any:
    """The value, with each lazy array in it computed into a DeviceArray."""
    if isinstance(value, DeviceArray) or not holds_lazy(value):
        return value
    items: list[Any] = []
    structure = flatten(value, items)
    results = iter(compile_graph([x._node for x in items if type(x) is LazyArray]).run())
    return rebuild(structure, (next(results) if type(x) is LazyArray else x for x in items))


class FusedFunction:
    """What `fuse` returns. Call it as you would the function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._plans = PlanCache(PLANS_KEPT, WORKSPACES_KEPT)

    @entry_point
    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if (trace := deferring()) is not None:
            return self._call_in(trace, arguments, named)
        return self._run(arguments, named)

    def kernels(self, /, *arguments: Any, **named: Any) -> tuple[Kernel, ...]:
        """Call the function, and return the generated and custom kernels that it launched.

        The kernels do run, since the body may keep their results as its state.
        """
        kernels: list[Kernel] = []
        recorder()  # In another fused function, this is a graph break.
        self._run(arguments, named, kernels)
        return tuple(kernels)

    def graph(self, /, *arguments: Any, **named: Any) -> Graph:
        """Call the function, and return the call as a launch graph to replay or draw."""
        with capture() as graph:
            self._run(arguments, named)
        graph()  # As in `kernels`, the body may have kept results.
        return graph

    def _run(
        self, arguments: tuple[Any, ...], named: dict[str, Any], kernels: list[Kernel] | None = None
    ) -> Any:
        trace = Trace(self._plans, is_open=True)
        trace.kernels = kernels
        outer = running_trace.set(trace)
        try:
            result = self._call_in(trace, arguments, named)
        finally:  # Operations from before an exception still run, as in any function.
            running_trace.reset(outer)
            trace.close()
        if isinstance(result, DeviceArray) or holds_lazy((arguments, named)):
            return result
        return plain(_computed(result))

    def _call_in(self, trace: Trace, arguments: tuple[Any, ...], named: dict[str, Any]) -> Any:
        if all(isinstance(x, (DeviceArray, float, int)) for x in (*arguments, *named.values())):
            trace.arguments = trace.arguments or (arguments, named)
            return self._function(*arguments, **named)
        stand_ins = StandIns()
        try:
            arguments, named = stand_ins.replace((arguments, named))
            trace.arguments = trace.arguments or (arguments, named)
            with arithmetic_on_device():
                return stand_ins.original(self._function(*arguments, **named))
        finally:
            stand_ins.restore_containers()

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _FusedMethod(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {getattr(self, '__qualname__', describe(self._function))}>"

    def __reduce__(self) -> Any:
        named: Any = sys.modules.get(self.__module__)
        name = getattr(self, "__qualname__", "")
        for part in name.split("."):
            named = getattr(named, part, None)
        if named is self:  # The name now means this wrapper, so point pickle at the original.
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
    """Decorates a function that is written with NumPy, so that it runs as a few fused kernels.

    The body runs at every call, and its array operations are deferred until something needs them.
    Inside a `with` block of a device or stream they run one by one. Under a capture, `x[0]` in the
    body is an array with no dimensions.

    A number that is an operand of an operator, a ufunc, `where`, `clip`, `full_like` or an
    `elementwise` operation needs no new plan. One kernel of elementwise work on contiguous arrays
    of one shape has one plan for all sizes. Another size needs another kernel only if it calls for
    other loops, as an axis of 1, a short row or a very long reduction does.
    """
    if not callable(function):
        raise ArgumentError(f"fuse: expected a function, got {describe(function)}")
    return FusedFunction(function)
