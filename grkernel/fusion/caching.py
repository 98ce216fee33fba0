"""Traces a function once for each kind of call, and keeps the plans."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from grkernel.errors import ArgumentError
from grkernel.fusion.compiler import compile_graph
from grkernel.fusion.lazy_array import LazyArray, input_like, lazy, on_device
from grkernel.fusion.memory import identity_of, outline_of
from grkernel.fusion.plan import Plan, Workspace
from grkernel.fusion.structure import flatten, rebuild
from grkernel.fusion.tracing import Trace, Traced, plain
from grkernel.runtime.arithmetic import is_tracing
from grkernel.runtime.array import DeviceArray
from grkernel.runtime.locks import new_lock
from grkernel.runtime.placement import current, recorder
from grkernel.runtime.wording import describe

PLANS_KEPT = 256
_ARRAY = object()  # among the items that a function returned, one that the plan computes
T = TypeVar("T")


def is_array(value: Any) -> bool:
    if isinstance(value, (DeviceArray, LazyArray, np.ndarray)):
        return True
    return not isinstance(value, (type, np.generic, int, float)) and (
        hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")
    )


class Arguments:
    """Those of one call, divided into what a plan takes and what it depends on."""

    def __init__(self, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
        self._items: list[Any] = []
        self._structure = flatten((positional, named), self._items)
        self.arrays: list[DeviceArray] = []
        self.numbers: list[Any] = []
        self._positions: dict[int, int] = {}  # in `arrays`, by that in `_items`
        seen: dict[Hashable, int] = {}
        key: list[Any] = [self._structure, current()]
        for at, item in enumerate(self._items):
            if isinstance(item, (float, np.floating)):
                key.append(type(item))
                self.numbers.append(item)
            elif is_array(item):
                array = on_device(item)
                position = self._positions[at] = seen.setdefault(identity_of(array), len(seen))
                if position == len(self.arrays):
                    self.arrays.append(array)
                key.append((position, outline_of(array)))
            else:
                key.append(_static(item))
        self.key = tuple(key)

    def stand_ins(self, trace: Trace) -> Any:
        arrays = [input_like(array, at, trace) for at, array in enumerate(self.arrays)]

        def stand_in(at: int, item: Any) -> Any:
            if at in self._positions:
                return arrays[self._positions[at]]
            return Traced(trace, item) if isinstance(item, (float, np.floating)) else item

        return rebuild(self._structure, (stand_in(*each) for each in enumerate(self._items)))


def _static(item: Any) -> tuple[Any, ...]:
    if type(item) is slice:
        return slice, _static(item.start), _static(item.stop), _static(item.step)
    try:
        hash(item)
    except TypeError:
        raise ArgumentError(
            f"a fused function takes arrays, numbers and hashable values, got {describe(item)}"
        ) from None
    return type(item), repr(item) if isinstance(item, complex) else item


class Compiled(NamedTuple):
    plan: Plan
    trace: Trace
    structure: Hashable  # of what the function returned
    items: list[Any]


class PlanCache:
    """With `writes_first`, the function's result goes into its first argument."""

    def __init__(
        self, function: Callable[..., Any], workspaces_kept: int = 0, writes_first: bool = False
    ) -> None:
        self._function, self._writes_first = function, writes_first
        self._workspaces_kept = workspaces_kept
        self._lock = new_lock()
        self._pinned: dict[Hashable, frozenset[int]] = {}
        self._plans: dict[Hashable, Compiled] = {}
        self._workspaces: dict[Plan, Workspace] = {}

    def run(self, arguments: Arguments) -> Any:
        plan, trace, structure, items = self.compiled(arguments)
        numbers = trace.numbers(arguments.numbers)
        # A captured graph goes on using its temporaries, so it gets its own.
        if plan.has_temporaries and self._workspaces_kept and recorder() is None:
            with self._lock:
                workspace = self._workspaces.pop(plan, None)
            workspace = workspace or plan.new_workspace()
            results = iter(plan.run(arguments.arrays, numbers, workspace))
            self._keep(self._workspaces, plan, workspace, self._workspaces_kept)
        else:
            results = iter(plan.run(arguments.arrays, numbers))
        return rebuild(structure, (next(results, None) if x is _ARRAY else x for x in items))

    def compiled(self, arguments: Arguments) -> Compiled:
        def key(pinned: frozenset[int]) -> Hashable:
            return arguments.key, *[(at, repr(arguments.numbers[at])) for at in sorted(pinned)]

        pinned = self._pinned.get(arguments.key, frozenset())
        if (compiled := self._plans.get(key(pinned))) is None:
            compiled = self._compile(arguments)
            pinned |= compiled.trace.pinned
            self._keep(self._pinned, arguments.key, pinned, PLANS_KEPT)
            self._keep(self._plans, key(pinned), compiled, PLANS_KEPT)
        return compiled

    def _keep(self, table: dict[Any, T], key: Hashable, value: T, most: int) -> None:
        with self._lock:
            table[key] = value
            if len(table) > most:
                del table[next(iter(table))]

    def _compile(self, arguments: Arguments) -> Compiled:
        trace = Trace()
        positional, named = arguments.stand_ins(trace)
        token = is_tracing.set(True)
        try:
            returned = self._function(*positional, **named)
        finally:
            is_tracing.reset(token)
        items: list[Any] = []
        structure = flatten(returned, items)
        results = [lazy(item)._node for item in items if is_array(item)]
        if not results:
            raise ArgumentError(
                f"a fused function must return its arrays, and this one returned "
                f"{describe(returned)}; `x += y` in it makes a new array, and leaves x as it was"
            )
        items = [_ARRAY if is_array(item) else plain(item) for item in items]
        target = positional[0]._node if self._writes_first else None
        return Compiled(compile_graph(results, trace, target), trace, structure, items)
