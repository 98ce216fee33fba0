"""Measuring kernels and programs, and choosing the fastest variant of a kernel."""

from grkernel.measuring.profiling import profile
from grkernel.measuring.timing import benchmark
from grkernel.measuring.tuning.search import tune

__all__ = ["benchmark", "profile", "tune"]
