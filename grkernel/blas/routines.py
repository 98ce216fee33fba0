"""`BLAS`: axpy, gemv and gemm, with cuBLAS's names and arguments."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from grkernel.blas.checks import CheckedCall
from grkernel.errors import ArgumentError
from grkernel.runtime.blas_contract import LETTERS, PARAMETERS
from grkernel.runtime.calls import Call, Plan
from grkernel.runtime.creation import array
from grkernel.runtime.device import Code, Device
from grkernel.runtime.placement import DeviceHandle, current
from grkernel.runtime.residence import Operand

_FORMULAS = {
    "axpy": "y = alpha * x + y",
    "gemv": "y = alpha * op(A) @ x + beta * y",
    "gemm": "C = alpha * opA(A) @ opB(B) + beta * C",
}


class BlasRoutine:
    def __init__(self, routine: str, dtype_name: str) -> None:
        self._routine, self._dtype = routine, np.dtype(dtype_name)
        self.__name__ = f"cublas{LETTERS[dtype_name]}{routine}"
        self.__doc__ = f"{_FORMULAS[routine]}, in {dtype_name}. Matrices are column-major."
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters = [inspect.Parameter(name, kind) for name in PARAMETERS[routine]]
        self.__signature__ = inspect.Signature(parameters)

    def __call__(self, *arguments: Any, **named: Any) -> int:
        """Returns 0, cuBLAS's status for success. Any other outcome raises."""
        names = PARAMETERS[self._routine]
        if named or len(arguments) != len(names):
            try:
                arguments = self.__signature__.bind(*arguments, **named).args
            except TypeError as error:
                raise ArgumentError(
                    f"{self.__name__}: {error}; it takes {len(names)} arguments, and no handle"
                    f"\n    {self.__name__}{self.__signature__}"
                ) from None
        Call(
            self.__name__, current(), self._plan, dict(zip(names, arguments, strict=True))
        ).submit()
        return 0

    def _plan(self, device: Device, arguments: Mapping[str, Any]) -> Plan:
        routine, dtype = self._routine, self._dtype
        call, blas = CheckedCall(routine, dtype, arguments), device.blas()
        arrays, values = call.arrays, {**call.integers, **call.numbers}
        if "alpha" in arrays or "beta" in arrays:  # A device wants both factors in one place.
            with DeviceHandle(device):
                arrays |= {name: array(number) for name, number in call.numbers.items()}

        def prepare(addresses: dict[str, int]) -> Code:
            given: dict[str, Any] = values | addresses
            return blas.routine(routine, dtype, {name: given[name] for name in PARAMETERS[routine]})

        operands = {
            name: Operand(each, name == call.output, dtype.itemsize)
            for name, each in arrays.items()
        }
        return Plan(operands, None if call.is_empty else prepare)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (BLAS, self.__name__)

    def __repr__(self) -> str:
        return f"<BLAS routine {self.__name__}{self.__signature__}>"


class BlasNamespace:
    """`cublas?axpy`, `cublas?gemv` and `cublas?gemm`, where ? is S, D, C or Z."""

    __module__ = "grkernel"

    def __init__(self) -> None:
        for dtype_name in LETTERS:
            for name in PARAMETERS:
                routine = BlasRoutine(name, dtype_name)
                vars(self).update({routine.__name__: routine, f"{routine.__name__}_v2": routine})

    def __getattr__(self, name: str) -> BlasRoutine:
        raise AttributeError(
            f"BLAS has no routine {name!r}; it has cublas?axpy, cublas?gemv and cublas?gemm, "
            "where ? is S, D, C or Z"
        )

    def __dir__(self) -> list[str]:
        return list(vars(self))

    def __reduce__(self) -> str:
        return "BLAS"

    def __repr__(self) -> str:
        return "<namespace BLAS>"


BLAS = BlasNamespace()
