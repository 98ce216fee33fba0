"""Traces a function once for each kind of call, and keeps the plans."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from grkernel.errors import ArgumentError
from grkernel.fusion.codegen.body import NARROW_BELOW
from grkernel.fusion.compiler import compile_graph
from grkernel.fusion.graph import is_elementwise
from grkernel.fusion.lazy_array import LazyArray, input_like, lazy, on_device
from grkernel.fusion.memory import Outline, identity_of, outline_of
from grkernel.fusion.plan import Plan, Workspace
from grkernel.fusion.structure import flatten, rebuild
from grkernel.fusion.surroundings import Surroundings
from grkernel.fusion.tracing import Trace, Traced, plain, require_updates_used
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.arrays.layout import Shape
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
        self.others: list[Any] = []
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
                key.append(position)
            else:
                key.append(_static(item))
                self.others.append(item)
        self.key: tuple[Hashable, tuple[Outline, ...]] = (
            tuple(key),
            tuple(map(outline_of, self.arrays)),
        )

    def without_sizes(self) -> tuple[Hashable, Shape] | None:
        """A key of types and ranks, and the shape, if one loop can run over all the arrays."""
        key, outlines = self.key
        kinds = {(each.shape, each.order, each.is_dense) for each in outlines if each.shape}
        if len(kinds) != 1:
            return None
        shape, order, is_dense = kinds.pop()
        if not (is_dense and 1 < math.prod(shape) < NARROW_BELOW):
            return None
        return (key, order, *[(each.element, len(each.shape)) for each in outlines]), shape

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
    surroundings: Surroundings
    fits_any_size: bool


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
        plan, trace, structure, items, _, _ = self.compiled(arguments)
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
        numbers = arguments.numbers
        if compiled := self._find(arguments.key, numbers):
            return compiled
        general, shape = arguments.without_sizes() or (None, ())
        if general and (compiled := self._find(general, numbers)):
            compiled = compiled._replace(plan=compiled.plan.resized(shape))
        else:
            compiled = self._compile(arguments)
            if general and compiled.fits_any_size:
                self._add(general, numbers, compiled)
        self._add(arguments.key, numbers, compiled)
        return compiled

    def _find(self, key: Hashable, numbers: list[Any]) -> Compiled | None:
        compiled = self._plans.get(_with_values(key, numbers, self._pinned.get(key, frozenset())))
        return None if compiled is None or compiled.surroundings.have_changed() else compiled

    def _add(self, key: Hashable, numbers: list[Any], compiled: Compiled) -> None:
        pinned = self._pinned.get(key, frozenset()) | compiled.trace.pinned
        self._keep(self._pinned, key, pinned, PLANS_KEPT)
        self._keep(self._plans, _with_values(key, numbers, pinned), compiled, PLANS_KEPT)

    def _keep(self, table: dict[Any, T], key: Hashable, value: T, most: int) -> None:
        with self._lock:
            table[key] = value
            if len(table) > most:
                del table[next(iter(table))]

    def _compile(self, arguments: Arguments) -> Compiled:
        trace = Trace()
        positional, named = arguments.stand_ins(trace)
        surroundings = Surroundings([self._function, *arguments.others])
        with trace.running():
            returned = self._function(*positional, **named)
        surroundings.forget_changed()
        items: list[Any] = []
        structure = flatten(returned, items)
        results = [lazy(item)._node for item in items if is_array(item)]
        if not results:
            raise ArgumentError(
                f"a fused function must return its arrays, and this one returned "
                f"{describe(plain(returned))}; `x += y` in it makes a new array, and leaves x as "
                "it was"
            )
        require_updates_used(trace, results)
        items = [_ARRAY if is_array(item) else plain(item) for item in items]
        target = positional[0]._node if self._writes_first else None
        plan = compile_graph(results, trace, target)
        fits_any_size = not trace.has_seen_sizes and plan.is_one_launch and is_elementwise(results)
        return Compiled(plan, trace, structure, items, surroundings, fits_any_size)


def _with_values(key: Hashable, numbers: list[Any], pinned: frozenset[int]) -> Hashable:
    return key, *[(at, repr(numbers[at])) for at in sorted(pinned)]
