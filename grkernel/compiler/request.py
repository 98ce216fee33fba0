"""The request for one build, and its result."""

from __future__ import annotations

from typing import NamedTuple

from grkernel.errors import CompileError


class NameExpressionError(CompileError):
    """The source compiles, but an expression in the request does not. The text is the reason."""


class BuildRequest(NamedTuple):
    target: str
    expressions: tuple[str, ...] = ()  # kernels and `&variables` that must be in the module
    appendix: str = ""  # C++ to compile after the user's text
    is_for_types: bool = False  # The code will not run, so ptxas need not see it.
    # Set to those of a module's result, in the builds that ask more about that module.
    compiler: str = ""
    stamp: str = ""


class BuildResult(NamedTuple):
    ptx: str
    cubin: bytes  # for a virtual target too: that of the real one with its number
    log: str
    symbols: dict[str, str]  # by expression
    probes: dict[str, str]  # the answers, by kernel symbol
    refusals: dict[str, str]  # for a kernel that cannot run, the undefined symbol that it needs
    compiler: str
    inputs: tuple[list[str], ...] = ()  # the fields of nvcc's `Inputs`, if they are known
    stamp: str = ""  # their state at that time. Empty for NVRTC, and random if they are not known.


class CompilerOutput(NamedTuple):
    """Of one run of NVRTC or nvcc."""

    succeeded: bool
    log: str
    ptx: str = ""
    cubin: bytes = b""
    symbols: tuple[str, ...] = ()  # one for each name expression
