"""The C++ names of types, and the headers and helper functions that a kernel needs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from grkernel.data.elements import DType
from grkernel.runtime.kernels.building import buildkernel
from grkernel.runtime.kernels.kernel import Kernel, mark_internal

_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float8_e4m3fn": "__grk_e4m3",
    "float8_e5m2": "__grk_e5m2",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "float2",
    "complex128": "double2",
}
_HEADERS = {
    "__half": "cuda_fp16.h",
    "__nv_bfloat16": "cuda_bf16.h",
    "__grk_e": "grkernel/float8.h",
}
_KERNELS_KEPT = 512

# No fused multiply-add: NumPy rounds each product, and fusion must not change a result.
_OPTIONS = ("--fmad=false", "-w")


@cache  # `dtype.name` is slow.
def type_name(dtype: DType) -> str:
    return _TYPES[dtype.name]


def whole_source(kernel: str, definitions: Iterable[str] = ()) -> str:
    text = "\n".join([*definitions, kernel])
    includes = [f"#include <{header}>\n" for name, header in _HEADERS.items() if name in text]
    helpers = [helper for name, helper in _helpers().items() if f"{name}(" in kernel]
    return "\n".join([*includes, *helpers, text])


@lru_cache(maxsize=_KERNELS_KEPT)
def built(source: str) -> Kernel:
    kernel = buildkernel(source, options=_OPTIONS)
    mark_internal(kernel.module)
    return kernel


@cache
def _helpers() -> dict[str, str]:
    text = Path(__file__).with_name("helpers.cuh").read_text("utf-8")
    paragraphs = [paragraph.strip() + "\n" for paragraph in text.split("\n\n")[1:]]
    return {re.findall(r"__device__ \w+ (\w+)", each)[0]: each for each in paragraphs}
