"""Linear algebra on the current device: cuBLAS's routines, and the product behind `a @ b`."""

from grkernel.blas.routines import BLAS

__all__ = ["BLAS"]
