"""Numbers, converted as NumPy converts them."""

from __future__ import annotations

from typing import Any

import numpy as np

from grkernel.fusion.errors import OutOfRangeError
from grkernel.runtime.arrays.elements import DType, kind_of
from grkernel.runtime.wording import describe


def converted(number: Any, dtype: DType) -> Any:
    """A NumPy scalar. A Python integer has to fit; all else is cast."""
    try:
        with np.errstate(all="ignore"):
            if isinstance(number, np.generic):
                return number.astype(dtype)
            return dtype.type(float(number) if kind_of(dtype) == "f" else number)
    except OverflowError:
        raise OutOfRangeError(
            f"{describe(number)} is out of bounds for {dtype}; cast the array first, with astype"
        ) from None


def for_kernel(scalar: Any) -> Any:
    value = scalar.item()
    return (value.real, value.imag) if isinstance(value, complex) else value
