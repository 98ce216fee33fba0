"""The trace of a fused function, and the stand-ins for its floating-point arguments."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from grkernel.fusion.errors import UntraceableError
from grkernel.fusion.graph import Input, Node, Reshape, View, nodes_of
from grkernel.runtime.arrays.arithmetic import Arithmetic, is_tracing

_running: ContextVar[Trace | None] = ContextVar("grkernel_trace", default=None)


class Trace:
    """It has numbers: first the function's arguments, then what the function made of them."""

    def __init__(self) -> None:
        self.formulas: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self.pinned: set[int] = set()  # The plan holds only for the present values of these.
        self.count = 0
        self.has_seen_sizes = False
        self.updates: list[Update] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        flag, trace = is_tracing.set(True), _running.set(self)
        try:
            yield
        finally:
            _running.reset(trace)
            is_tracing.reset(flag)

    def numbers(self, arguments: Sequence[Any]) -> list[Any]:
        numbers = list(arguments)
        for function, operands in self.formulas:
            numbers.append(
                function(*[numbers[x.position] if type(x) is Traced else x for x in operands])
            )
        return numbers


class Update(NamedTuple):
    """An operation in place, such as `x += y`, which gave `x` a new value."""

    old: Node
    new: Node


def note_update(old: Node, new: Node) -> None:
    if trace := _running.get():
        trace.updates.append(Update(old, new))


def require_updates_used(trace: Trace, results: list[Node]) -> None:
    """Where NumPy would change memory that something else still sees, it must not just be lost."""
    used = set(nodes_of(results)) if trace.updates else set()
    for old, new in trace.updates:
        is_shared = isinstance(old.operation, (Input, View, Reshape)) or old in results
        if old.shape and is_shared and new not in used:
            raise UntraceableError(
                f"an operation in place on an array of shape {old.shape} is lost: in a fused "
                "function, `x += y` makes a new array and leaves the old one as it was; return the "
                "new x"
            )


def note_sizes_seen() -> None:
    """The function that is being traced may now do something else for another size."""
    if trace := _running.get():
        trace.has_seen_sizes = True


def require_from(trace: Trace | None, owner: Trace | None) -> None:
    if owner is not None and owner is not trace:
        raise UntraceableError(
            "a value that depends on the arguments of a fused function has no contents until the "
            "function has returned; return it, and use the result"
        )


def _recorded(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(self: Traced, *others: Any) -> Any:
        operands = (*others, self) if is_reflected else (self, *others)
        if any(isinstance(other, Arithmetic) for other in others):
            return NotImplemented
        if not all(type(other) in (int, float, Traced) for other in others):
            return function(*map(plain, operands))
        traced = [each for each in operands if type(each) is Traced]
        for each in traced:
            require_from(self.trace, each.trace)
        value = function(*[each.value if type(each) is Traced else each for each in operands])
        self.trace.formulas.append((function, operands))
        return Traced(self.trace, value, frozenset().union(*[each.sources for each in traced]))

    return method


def _pinning(function: Callable[..., Any], is_reflected: bool = False) -> Any:
    def method(self: Traced, *others: Any) -> Any:
        if any(isinstance(other, Arithmetic) for other in others):
            return NotImplemented
        return function(*map(plain, (*others, self) if is_reflected else (self, *others)))

    return method


class Traced:
    """A float that may differ in later calls. Whatever looks at its value ties the plan to it."""

    __slots__ = ("position", "sources", "trace", "value")

    def __init__(self, trace: Trace, value: Any, sources: frozenset[int] | None = None) -> None:
        self.trace, self.value, self.position = trace, value, trace.count
        self.sources = sources or frozenset({self.position})
        trace.count += 1

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance(x, float)` says what it would outside the trace."""
        return type(self.value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(plain(self), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(plain(self), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, Arithmetic) for each in inputs):
            return NotImplemented
        return getattr(ufunc, method)(*map(plain, inputs), **options)

    __add__, __radd__ = _recorded(operator.add), _recorded(operator.add, True)
    __sub__, __rsub__ = _recorded(operator.sub), _recorded(operator.sub, True)
    __mul__, __rmul__ = _recorded(operator.mul), _recorded(operator.mul, True)
    __truediv__, __rtruediv__ = _recorded(operator.truediv), _recorded(operator.truediv, True)
    __neg__, __pos__, __abs__ = _recorded(operator.neg), _recorded(operator.pos), _recorded(abs)
    __floordiv__, __rfloordiv__ = _pinning(operator.floordiv), _pinning(operator.floordiv, True)
    __mod__, __rmod__ = _pinning(operator.mod), _pinning(operator.mod, True)
    __divmod__, __rdivmod__ = _pinning(divmod), _pinning(divmod, True)
    __pow__, __rpow__ = _pinning(pow), _pinning(pow, True)  # The result may be complex.
    __lt__, __le__, __eq__ = map(_pinning, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__, __ne__ = map(_pinning, (operator.gt, operator.ge, operator.ne))
    __bool__, __int__, __float__ = _pinning(bool), _pinning(int), _pinning(float)
    __complex__, __round__, __hash__ = _pinning(complex), _pinning(round), _pinning(hash)
    __floor__, __ceil__, __trunc__ = _pinning(math.floor), _pinning(math.ceil), _pinning(math.trunc)
    __format__, __repr__, __str__ = _pinning(format), _pinning(repr), _pinning(str)


def plain(value: Any) -> Any:
    """A traced number's value, to which the plan is then tied; anything else as it is."""
    if type(value) is not Traced:
        return value
    value.trace.pinned |= value.sources
    return value.value


def example_of(value: Any) -> Any:
    """As `plain`, for those who ask only for the type."""
    return value.value if type(value) is Traced else value
