"""Refuses PTX that no GPU could load. ptxas would, but it does not run for a virtual target."""

from __future__ import annotations

import math
import re

from grkernel.compiler.binaries.ptx import definitions
from grkernel.errors import CompileError
from grkernel.nidl.demangle import demangle

MAX_STATIC_SHARED_BYTES = 48 << 10
MAX_CONSTANT_BYTES = 64 << 10

_VARIABLE = re.compile(
    r"(?m)^[ \t]*(?:\.(?:visible|weak) )?\.(shared|const) \.align \d+ \.[a-z](\d+) "
    r"([\w$]+)((?:\[\d+\])*)"
)
_KERNEL = re.compile(r"\.entry ([\w$]+)")


def check_resources(ptx: str, origin: str) -> None:
    """`ptx` is NVRTC's. Only what a kernel names itself is counted, so this never refuses more."""
    sizes: dict[str, dict[str, int]] = {"shared": {}, "const": {}}
    for space, bits, name, extents in _VARIABLE.findall(ptx):
        sizes[space][name] = int(bits) // 8 * math.prod(map(int, re.findall(r"\d+", extents)))
    if (total := sum(sizes["const"].values())) > MAX_CONSTANT_BYTES:
        raise CompileError(
            f"{origin} has {total} bytes of __constant__ variables, and a GPU allows "
            f"{MAX_CONSTANT_BYTES}; make the large ones __device__"
        )
    # Targets for one architecture, such as sm_90a, have a higher limit.
    if sum(sizes["shared"].values()) <= MAX_STATIC_SHARED_BYTES or re.search(
        r"\.target sm_\d+[af]", ptx
    ):
        return
    bodies = definitions(ptx)
    for kernel in _KERNEL.findall(ptx):
        used = set(re.findall(r"[\w$]+", bodies.get(kernel, "")))
        total = sum(size for name, size in sizes["shared"].items() if name in used)
        if total > MAX_STATIC_SHARED_BYTES:
            raise CompileError(
                f"{origin}: {demangle(kernel).name} has {total} bytes of __shared__ variables, "
                f"and a GPU allows {MAX_STATIC_SHARED_BYTES}. For more, declare an `extern "
                "__shared__` array and launch with kernel(grid, block, shared_bytes)"
            )
