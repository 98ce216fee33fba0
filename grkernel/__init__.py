"""Build or bind CUDA kernels and launch them, on a GPU or on the CPU."""

import functools as _functools
import sys as _sys
import types as _types
import typing as _typing

from grkernel.errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    GrKernelError,
    KernelFault,
    LaunchError,
    SignatureError,
    UnsupportedError,
)
from grkernel.hal.checking import check
from grkernel.runtime import pickling as _format_3
from grkernel.runtime.arrays import backend as _backend
from grkernel.runtime.arrays.array import DeviceArray, array, empty, from_dlpack
from grkernel.runtime.arrays.creation import arange, asarray, full, linspace, ones, zeros
from grkernel.runtime.kernels.building import bindkernel, bindmodule, buildkernel, buildmodule
from grkernel.runtime.kernels.kernel import Kernel, Module
from grkernel.runtime.launches.pointers import strided
from grkernel.runtime.launches.tensor_map import TensorMap
from grkernel.runtime.placement import device, getdevice, getdevices, synchronize
from grkernel.runtime.streams import Event, Stream
from grkernel.runtime.textures.texture import Texture

if _typing.TYPE_CHECKING:
    from grkernel.blas import BLAS
    from grkernel.cluster import chunk, map_chunks
    from grkernel.debugger import debug
    from grkernel.emulation.importing import emulate
    from grkernel.fusion import (
        LazyArray,
        compute,
        convolve,
        custom_op,
        elementwise,
        fuse,
        indices,
        lazy,
    )
    from grkernel.grcuda.binding import bindall
    from grkernel.grcuda.evaluation import eval as eval
    from grkernel.grcuda.host_functions import bind
    from grkernel.grcuda.mapping import Map
    from grkernel.grcuda.mapping import map as map
    from grkernel.grcuda.namespace import Namespace
    from grkernel.grcuda.options import getoptions
    from grkernel.grcuda.root import CU as CU
    from grkernel.grcuda.shredding import shred
    from grkernel.libraries import nn
    from grkernel.libraries import random as random
    from grkernel.libraries.ml import ML
    from grkernel.libraries.sparse import SPARSE
    from grkernel.measuring import benchmark, profile, tune
    from grkernel.measuring.analysis.report import analyze
    from grkernel.programs.library import buildlibrary
    from grkernel.runtime.graphs.graph import Graph, capture

__version__ = "0.2.0"

# `eval`, `map` and `random` are left out, or a star import would hide Python's own.
__all__ = [
    "BLAS",
    "ML",
    "SPARSE",
    "ArgumentError",
    "CompileError",
    "DeviceArray",
    "DeviceError",
    "Event",
    "GrKernelError",
    "Graph",
    "Kernel",
    "KernelFault",
    "LaunchError",
    "LazyArray",
    "Map",
    "Module",
    "SignatureError",
    "Stream",
    "TensorMap",
    "Texture",
    "UnsupportedError",
    "analyze",
    "arange",
    "array",
    "asarray",
    "benchmark",
    "bind",
    "bindall",
    "bindkernel",
    "bindmodule",
    "buildkernel",
    "buildlibrary",
    "buildmodule",
    "capture",
    "check",
    "chunk",
    "compute",
    "convolve",
    "custom_op",
    "debug",
    "device",
    "elementwise",
    "empty",
    "emulate",
    "from_dlpack",
    "full",
    "fuse",
    "getdevice",
    "getdevices",
    "getoptions",
    "indices",
    "lazy",
    "linspace",
    "map_chunks",
    "nn",
    "ones",
    "profile",
    "shred",
    "strided",
    "synchronize",
    "tune",
    "zeros",
]


def _load_fusion() -> _backend.Backend:
    from grkernel.fusion import dispatch
    from grkernel.libraries import arrays  # noqa: F401  (It adds to fusion's table.)

    return dispatch


_backend.register(_load_fusion)
_format_3.add_old_modules()

# Imported on first use, so that programs without them start no slower.
_MODULES_BY_NAME = {
    "Graph": "runtime.graphs.graph",
    "capture": "runtime.graphs.graph",
    "BLAS": "blas",
    "ML": "libraries.ml",
    "SPARSE": "libraries.sparse",
    "LazyArray": "fusion",
    "compute": "fusion",
    "convolve": "fusion",
    "custom_op": "fusion",
    "elementwise": "fusion",
    "fuse": "fusion",
    "indices": "fusion",
    "lazy": "fusion",
    "random": "libraries",
    "nn": "libraries",
    "analyze": "measuring.analysis.report",
    "benchmark": "measuring",
    "profile": "measuring",
    "tune": "measuring",
    "debug": "debugger",
    "emulate": "emulation.importing",
    "buildlibrary": "programs.library",
    "load_ipython_extension": "notebook",
    "chunk": "cluster",
    "map_chunks": "cluster",
    "Map": "grcuda.mapping",
    "bind": "grcuda.host_functions",
    "bindall": "grcuda.binding",
    "eval": "grcuda.evaluation",
    "getoptions": "grcuda.options",
    "map": "grcuda.mapping",
    "shred": "grcuda.shredding",
}


def _publish(name: str, value: object) -> object:
    """A pickle names a function by its module, and only this one is sure to stay."""
    if isinstance(value, _types.FunctionType):
        value.__module__ = __name__
    return globals().setdefault(name, value)


for _name in globals().keys() & __all__:
    _publish(_name, globals()[_name])


@_functools.cache
def _root() -> "Namespace":
    from grkernel.grcuda import root

    root.include(_sys.modules[__name__], [*__all__, "eval", "map", "random"])
    return root.CU


@_functools.cache
def _is_submodule(name: str) -> bool:
    from importlib.util import find_spec

    return name.isidentifier() and find_spec(f"grkernel.{name}") is not None


if not _typing.TYPE_CHECKING:

    def __getattr__(name):
        if home := _MODULES_BY_NAME.get(name):
            if name in ("bindall", "eval"):  # These two use `CU`.
                _root()
            return _publish(name, getattr(__import__(f"grkernel.{home}", fromlist=[name]), name))
        problem = f"module 'grkernel' has no attribute {name!r}"
        # The import system asks here first for a submodule, and loads it if this raises.
        if name.startswith("_") or _is_submodule(name):
            raise AttributeError(problem)
        if name not in _root():
            raise AttributeError(problem + _root()._advice(name))
        return _root()[name]

    def __dir__():
        return sorted({*dir(_root()), "__version__"})
