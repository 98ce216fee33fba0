"""Whether a candidate's result is right."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grkernel.data.conversion import Array
from grkernel.data.elements import kind_of
from grkernel.errors import ArgumentError
from grkernel.measuring.tuning.copies import Copies
from grkernel.runtime.arrays.array import DeviceArray
from grkernel.runtime.interop.foreign import to_host
from grkernel.runtime.kernels.definition import LoadedKernel
from grkernel.wording import describe

# By the bytes of a real number. They allow for a long sum that is taken in another order.
_TOLERANCES = {2: 1e-2, 4: 1e-4, 8: 1e-10}
_COARSE_TOLERANCES = {"bfloat16": 5e-2, "float8_e4m3fn": 0.13, "float8_e5m2": 0.26}
_CHUNK = 1 << 20  # elements that are compared at a time


class ResultChecker:
    """Uses `expected` and `check`. Without them, the first candidate's result is the reference."""

    def __init__(
        self,
        expected: Mapping[str | int, Any] | None,
        check: Callable[..., object] | None,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        if expected is not None and not (isinstance(expected, Mapping) and expected):
            raise ArgumentError(
                "tune: expected= takes arrays by their parameters' names or positions, as in "
                f"{{'out': x + y}}, got {describe(expected)}"
            )
        if check is not None and not callable(check):
            raise ArgumentError(f"tune: check= takes a function, got {describe(check)}")
        for name, value in (("rtol", rtol), ("atol", atol)):
            if value is not None and not (isinstance(value, numbers.Real) and float(value) >= 0):
                raise ArgumentError(f"tune: {name} must be 0 or more, got {describe(value)}")
        self.has_reference = expected is not None or check is not None
        self.tolerances = [None if each is None else float(each) for each in (rtol, atol)]
        self.source = "expected="
        self._expected, self._check = expected, check
        self._references: dict[int, Array] | None = None

    def find_error(self, candidate: str, invoker: LoadedKernel, copies: Copies) -> str | None:
        """What is wrong with the arrays after a launch; None if nothing is."""
        names = [parameter.name for parameter in invoker.entry.signature.parameters]
        if self._references is None and not self.has_reference:
            written = copies.written_by(invoker)
            self._references = {at: copies.arrays[at].numpy() for at in written}
            self.source = f"the first candidate ({candidate})"
            return None
        if self._references is None:
            given = (self._expected or {}).items()
            self._references = dict(_reference(*each, names, copies.arrays) for each in given)
        for at, reference in self._references.items():
            values = copies.arrays[at].numpy()
            if found := _difference(names[at], values, reference, *self.tolerances):
                return f"wrong result: {found} from {self.source}"
        return self._checked(copies)

    def _checked(self, copies: Copies) -> str | None:
        if self._check is None:
            return None
        values = (x.numpy() if isinstance(x, DeviceArray) else x for x in copies.arrays)
        try:
            answer = self._check(*values)
        except AssertionError as error:
            return f"wrong result: check= failed an assertion. {' '.join(str(error).split())}"
        is_right = answer is None or np.all(np.asarray(answer))
        return None if is_right else "wrong result: check= returned False"


def _reference(
    key: object, value: Any, names: list[str], arguments: tuple[Any, ...]
) -> tuple[int, Array]:
    arrays = [at for at, argument in enumerate(arguments) if isinstance(argument, DeviceArray)]
    at = next((at for at in arrays if key in (at, names[at])), None)
    if at is None:
        known = ", ".join(f"{names[at]!r} (position {at})" for at in arrays) or "none"
        raise ArgumentError(f"tune: expected= names {describe(key)}, and the arrays are {known}")
    target = arguments[at]
    values = value.numpy() if isinstance(value, DeviceArray) else np.asarray(to_host(value))
    if (
        target.dtype.names
        and kind_of(values.dtype) in "biuf"
        and values.shape[-1:] == (len(target.dtype),)
    ):
        fields = [(name, values.dtype) for name in target.dtype.names]  # a row for each float4
        values = np.ascontiguousarray(values).view(fields)[..., 0]
    is_numeric = values.dtype.names or kind_of(values.dtype) in "biufc"
    if not is_numeric or len(values.dtype.names or ()) != len(target.dtype.names or ()):
        raise ArgumentError(
            f"tune: expected= has {values.dtype} for {names[at]}, which holds {target.dtype}"
        )
    if values.size == target.size and 1 in (values.ndim, target.ndim):
        values = values.reshape(target.shape, order=target.order)
    try:
        return at, np.broadcast_to(values, target.shape)
    except ValueError:
        raise ArgumentError(
            f"tune: expected= has shape {values.shape} for {names[at]}, whose shape is "
            f"{target.shape}"
        ) from None


def _difference(
    name: str, values: Array, reference: Array, rtol: float | None, atol: float | None
) -> str | None:
    if values.dtype.names:
        fields = zip(values.dtype.names, reference.dtype.names or (), strict=True)
        found = (
            _difference(f"{name}[{ours!r}]", values[ours], reference[theirs], rtol, atol)
            for ours, theirs in fields
        )
        return next(filter(None, found), None)
    is_exact = kind_of(values.dtype) not in "fc"
    if rtol is None:
        rtol = 0.0 if is_exact else _usual_tolerance(values.dtype)
    flat, wanted = values.reshape(-1), reference.reshape(-1)
    for start in range(0, flat.size, _CHUNK):
        ours, theirs = flat[start : start + _CHUNK], wanted[start : start + _CHUNK]
        agrees = ours == theirs
        if not agrees.all() and (rtol or atol or not is_exact):
            agrees = _are_close(ours, theirs, rtol, atol)
        if not agrees.all():
            at = start + int(np.argmin(agrees))
            index = ", ".join(map(str, np.unravel_index(at, values.shape))) or "()"
            return f"{name}[{index}] is {flat[at]!s}, against {wanted[at]!s}"
    return None


def _usual_tolerance(dtype: np.dtype[Any]) -> float:
    if dtype.name in _COARSE_TOLERANCES:
        return _COARSE_TOLERANCES[dtype.name]
    return _TOLERANCES[dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize]


def _are_close(values: Array, reference: Array, rtol: float, atol: float | None) -> Array:
    wide = np.complex128 if "c" in (values.dtype.kind, reference.dtype.kind) else np.float64
    values, reference = values.astype(wide), reference.astype(wide)
    with np.errstate(all="ignore"):
        if atol is None:  # A sum that cancels is off by a part of its terms, not of its own size.
            sizes = np.abs(reference[np.isfinite(reference) & (reference != 0)])
            atol = rtol * float(np.median(sizes)) if sizes.size else 0.0
        return np.isclose(values, reference, rtol, atol if math.isfinite(atol) else 1e308, True)
