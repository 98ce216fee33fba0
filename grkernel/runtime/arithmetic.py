"""NumPy's operators and methods, for device arrays and lazy arrays alike.

Each is a call to a NumPy function, which NumPy hands back through its two protocols.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from grkernel.runtime.axes import BadValueError, checked_axes, checked_axis
from grkernel.tracebacks import hiding_own_frames

# While a fused function is traced, operations on a DeviceArray join its graph, and do not run.
is_tracing: ContextVar[bool] = ContextVar("grkernel_is_tracing", default=False)


def _method(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return getattr(np, name)(self, *arguments, **options)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"As `numpy.{name}`, on the device."
    return method


class Arithmetic(NDArrayOperatorsMixin):
    __slots__ = ()

    # The package sets this, to import what does the work: the runtime imports no library.
    _load_engine: ClassVar[Callable[[], Any]]

    if TYPE_CHECKING:

        @property
        def shape(self) -> tuple[int, ...]: ...
        def item(self) -> Any: ...
        def copy(self) -> Self: ...
        def reshape(self, *shape: Any, order: str = "C") -> Self: ...
        def transpose(self, *axes: Any) -> Self: ...

    @hiding_own_frames
    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        return Arithmetic._load_engine().call_ufunc(ufunc, method, inputs, options)

    @hiding_own_frames
    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return Arithmetic._load_engine().call_function(function, types, arguments, options)

    def __pow__(self, other: Any) -> Any:
        # As in NumPy, where the two differ for an array of bool.
        return np.square(self) if type(other) is int and other == 2 else super().__pow__(other)

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self.item(), ndigits)

    sum, prod, min, max = map(_method, ("sum", "prod", "min", "max"))
    mean, var, std, any, all = map(_method, ("mean", "var", "std", "any", "all"))
    argmin, argmax, dot, round = map(_method, ("argmin", "argmax", "dot", "round"))
    conj, conjugate, trace, repeat = map(_method, ("conj", "conjugate", "trace", "repeat"))
    diagonal = _method("diagonal")
    real, imag = property(_method("real")), property(_method("imag"))

    def clip(self, min: Any = None, max: Any = None, **options: Any) -> Any:
        """As `numpy.clip`, on the device."""
        array: Any = self
        return np.clip(array, min, max, **options)

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def mT(self) -> Self:
        return self.swapaxes(-1, -2)

    def swapaxes(self, axis1: int, axis2: int) -> Self:
        axes = list(range(len(self.shape)))
        first, second = checked_axis(axis1, len(axes)), checked_axis(axis2, len(axes))
        axes[first], axes[second] = second, first
        return self.transpose(axes)

    def squeeze(self, axis: Any = None) -> Self:
        shape = self.shape
        ones = [each for each, extent in enumerate(shape) if extent == 1]
        dropped = ones if axis is None else checked_axes(axis, len(shape))
        if not set(dropped).issubset(ones):
            raise BadValueError(f"squeeze: axis {axis} of shape {shape} does not have size 1")
        return self.reshape([extent for each, extent in enumerate(shape) if each not in dropped])

    def ravel(self, order: str = "C") -> Self:
        return self.reshape(-1, order=order)

    def flatten(self, order: str = "C") -> Self:
        return self.ravel(order).copy()
