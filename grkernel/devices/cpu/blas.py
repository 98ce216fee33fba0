"""Linear algebra on the CPU device, by the BLAS that NumPy has loaded.

A second BLAS would bring a second pool of threads, which would compete with NumPy's.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from grkernel.errors import UnsupportedError
from grkernel.runtime.blas_contract import ARRAYS, FACTORS, LETTERS, OPS, Blas
from grkernel.runtime.conversion import Array
from grkernel.runtime.device import Code
from grkernel.runtime.elements import DType
from grkernel.runtime.foreign import HostBytes
from grkernel.runtime.layout import Layout

_COLUMN_MAJOR, _NO_TRANSPOSE = 102, 111  # CBLAS's; its other two ops follow in cuBLAS's order
# The wheels of NumPy 2 and of NumPy 1, MKL with wide integers, and any other build.
_SPELLINGS = ("scipy_cblas_{}64_", "cblas_{}64_", "cblas_{}_64", "scipy_cblas_{}", "cblas_{}")
_NUMPY_CORES = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath")


class HostBlas(Blas):
    def routine(self, name: str, dtype: DType, arguments: Mapping[str, int | Array]) -> Code:
        function = _cblas(name, dtype)
        layout = () if name == "axpy" else (_COLUMN_MAJOR,)
        values = [_converted(*each, dtype) for each in arguments.items()]

        def run(stream: int | None) -> None:
            function(*layout, *values)

        vars(run)["factors"] = arguments  # which own the memory of those that are numbers
        return run

    def matmul(self, dtype: DType, a: Layout, b: Layout, out: Layout) -> Code:
        left, right, result = (_view(each, dtype) for each in (a, b, out))

        def run(stream: int | None) -> None:
            with np.errstate(all="ignore"):  # No device reports an overflow.
                if dtype.itemsize > 2:
                    np.matmul(left, right, out=result)
                else:
                    result[...] = np.matmul(_widened(left), _widened(right))

        return run


HOST_BLAS = HostBlas()


@cache
def _cblas(routine: str, dtype: DType) -> Callable[..., object]:
    name = LETTERS[dtype.name].lower() + routine
    files = (getattr(sys.modules.get(each), "__file__", None) for each in _NUMPY_CORES)
    # A lookup in a library goes on to the libraries that it needs.
    library = ctypes.CDLL(next(file for file in files if file and not file.endswith(".py")))
    for spelling in _SPELLINGS:
        if hasattr(library, spelling.format(name)):
            function = library[spelling.format(name)]
            function.restype = None
            return function
    raise UnsupportedError(
        f"the CPU device uses NumPy's BLAS, and this NumPy was built without {name}; install "
        "NumPy from PyPI or conda-forge"
    )


def _converted(name: str, value: int | Array, dtype: DType) -> object:
    number = value if isinstance(value, int) else value.ctypes.data
    if name in FACTORS and dtype.kind == "f":
        # CBLAS takes these by value, and ctypes reads this one at each call.
        return (ctypes.c_float if dtype.itemsize == 4 else ctypes.c_double).from_address(number)
    if name in FACTORS or name in ARRAYS:
        return ctypes.c_void_p(number)
    # Every argument has a word to itself, so this suits a BLAS with 32-bit integers too.
    return ctypes.c_int64(number + _NO_TRANSPOSE if name in OPS else number)


def _view(layout: Layout, dtype: DType) -> Array:
    start, stop = layout.span()
    data = np.asarray(HostBytes(start, stop - start, False, None))
    return np.ndarray(layout.shape, dtype, data, layout.offset - start, layout.strides)


def _widened(matrices: Array) -> Array:
    """In float, without repeating the matrices that are broadcast."""
    distinct = tuple(slice(None if stride else 1) for stride in matrices.strides[:-2])
    return matrices[distinct].astype(np.float32)
