"""The routines of `SPARSE`, with the arguments that the NECST fork of grCUDA gave them."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from grkernel.data.conversion import Misfit
from grkernel.data.elements import DType
from grkernel.errors import UnsupportedError
from grkernel.grcuda.namespace import BuiltIn
from grkernel.hal.blas import LETTERS
from grkernel.libraries.routines import INT32, INT64, Call, Routine
from grkernel.libraries.sparse.product import Indices, Product
from grkernel.wording import describe

# cuSPARSE's enumerations, and the fork's of formats.
_INDEX_TYPES = {2: INT32, 3: INT64}
_VALUE_TYPES: dict[int, DType] = {
    code: np.dtype(name) for code, name in {0: "f4", 1: "f8", 4: "c8", 5: "c16"}.items()
}
_FORMATS = {0: "COO", 1: "CSR"}
_BASES = {0: 0, 1: 1}
_ALGORITHMS = {code: code for code in range(5)}
_NATIVE_ARGUMENTS = 9


def _spmv(call: Call) -> None:
    """y = alpha * op(A) @ x + beta * y, where A is a sparse matrix in COO or CSR form.

    Entries may be unsorted or repeated. A bad index raises `IndexError`, and leaves `y` as it was.

        format              0 for COO, 1 for CSR
        idxType             2 for int32, 3 for int64
        base                the first index, 0 or 1
        valueType, vecType  equal: 0 for float, 1 for double, 4 for complex64, 5 for complex128
        alg                 has no effect; 0 will do
    """
    op, form, base = call.op(), call.choice("format", _FORMATS), call.choice("base", _BASES)
    index_type, dtype = call.choice("idxType", _INDEX_TYPES), call.choice("valueType", _VALUE_TYPES)
    if call.choice("vecType", _VALUE_TYPES) != dtype:
        with call.checking("vecType"):
            raise Misfit(f"the vectors must have the matrix's type, {dtype}")
    call.choice("alg", _ALGORITHMS)
    rows, cols, nnz = (call.integer(name, 0, index_type) for name in ("rows", "cols", "nnz"))
    length, limit = (rows + 1, nnz) if form == "CSR" else (nnz, rows)
    first = Indices.of(call, "rowIdxOrPtr", index_type, length, base, limit, form == "CSR")
    columns = Indices.of(call, "colIdx", index_type, nnz, base, cols)
    values, x = call.vector("values", dtype, nnz), call.vector("x", dtype, rows if op else cols)

    product = Product(call, dtype, index_type, op, cols if op else rows)
    (product.add_csr if form == "CSR" else product.add_coo)(rows, first, columns, values, x)
    product.finish(first, columns)


def _gemvi(dtype: DType, call: Call) -> None:
    """y = alpha * op(A) @ x + beta * y, where x is sparse and A is column-major.

    `x` has `nnz` values, at the int32 indices `xInd`, which count from `base`, 0 or 1. A bad index
    raises `IndexError`, and leaves `y` as it was. The routine's name gives the type.
    """
    op, base = call.op(), call.choice("base", _BASES)
    m, n, nnz = map(call.integer, ("m", "n", "nnz"))
    lda = call.integer("lda", max(m, 1))
    with call.checking("typeLetter") as letter:  # The routine's name decides the type.
        if letter is not None and not (isinstance(letter, str) and letter in LETTERS.values()):
            raise Misfit(f"expected 'S', 'D', 'C' or 'Z', got {describe(letter)}")
    matrix = call.vector("A", dtype, (n - 1) * lda + m if m and n else 0)
    x = call.vector("x", dtype, nnz)
    places = Indices.of(call, "xInd", INT32, nnz, base, m if op else n)

    product = Product(call, dtype, INT32, op, n if op else m)
    product.add_dense(matrix, lda, x, places)
    product.finish(places)


class _SpMV(Routine):
    def __call__(self, *arguments: Any, **named: Any) -> int:
        if len(arguments) == _NATIVE_ARGUMENTS and not named:
            raise UnsupportedError(
                "cusparseSpMV: the form with nine arguments takes cuSPARSE's descriptors, which "
                f"only that library can read; pass the arrays themselves\n    {self}"
            )
        return super().__call__(*arguments, **named)


SPARSE = BuiltIn("SPARSE")
_SpMV(
    SPARSE,
    "cusparseSpMV",
    "op, alpha, rows, cols, nnz, rowIdxOrPtr, colIdx, values, idxType, base, valueType, x, "
    "vecType, beta, y, alg, format",
    _spmv,
)
for _name, _letter in LETTERS.items():
    Routine(
        SPARSE,
        f"cusparse{_letter}gemvi",
        "op, m, n, alpha, A, lda, nnz, x, xInd, beta, y, base, [typeLetter]",
        partial(_gemvi, np.dtype(_name)),
    )
