"""Pickles are plain data: each object is `restore(format, kind, *data)`, and names nothing else."""

from __future__ import annotations

from typing import Any

from grkernel.errors import UnsupportedError

# Raise it when a kind's data changes. Released formats, from 3 on, must still load.
FORMAT = 4

# What makes each kind from its data. Pickles name this module alone, so any of these may move.
_MAKERS = {
    "array": "grkernel:DeviceArray",
    "array mapper": "grkernel:DeviceArray.map",
    "binary": "grkernel.compiler.binaries.binary:restored",
    "chunk measure": "grkernel.cluster.placeholders:Measure",
    "chunk output": "grkernel.cluster.placeholders:Output",
    "definition": "grkernel.runtime.kernels.definition:restored",
    "device": "grkernel:device",
    "generator": "grkernel.libraries.random:Generator",
    "host function": "grkernel:bind",
    "kernel": "grkernel:Kernel",
    "launcher": "grkernel.runtime.launches.launcher:restored",
    "module": "grkernel:Module",
    "shredded": "grkernel:shred",
    "signature": "grkernel.nidl.signature:restored",
    "source": "grkernel.compiler.source:restored",
    "tensor map": "grkernel.runtime.launches.tensor_map:_rebuilt",
    "texture": "grkernel.runtime.textures.texture:_rebuilt",
    "timing": "grkernel.measuring.timing:Timing",
    "variables": "grkernel.runtime.kernels.variables:Variables",
}


def reduced(kind: str, *data: object) -> tuple[Any, ...]:
    """For `__reduce__`. The data is built-in values, NumPy's, and objects of the other kinds."""
    return restore, (FORMAT, kind, *data)


def restore(format: int, kind: str, *data: object) -> Any:
    from pkgutil import resolve_name

    require_format(format, FORMAT)
    return resolve_name(_MAKERS[kind])(*data)


def require_format(number: int, expected: int) -> None:
    if number != expected:
        raise UnsupportedError(
            f"this object was pickled in format {number}, and this grkernel reads formats 3 to "
            f"{FORMAT}; install the same version of grkernel on both sides"
        )
