"""One call of NVRTC. The only code that touches cuda.bindings.nvrtc; import it on a cache miss."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from grkernel.errors import CompileError, UnsupportedError

# In a folder that does not exist, so that NVRTC finds no header beside it on its own.
PROGRAM_NAME = "/<grkernel>/source.cu"

_INSTALL = "pip install --upgrade 'nvidia-cuda-nvrtc>=13,<14' 'cuda-bindings>=13,<14'"


class Output(NamedTuple):
    succeeded: bool
    log: str
    ptx: str = ""
    cubin: bytes = b""
    symbols: tuple[str, ...] = ()  # one for each name expression


@cache
def _api() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()  # the first call loads the library
    except (ImportError, OSError, RuntimeError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise CompileError(
            f"NVRTC 13, which compiles kernels, cannot be loaded ({reason}); the NVIDIA driver "
            f"is {_driver_version()}. Install it with: {_INSTALL}"
        ) from error
    return nvrtc


def version() -> tuple[int, int]:
    major, minor = _call("nvrtcVersion")
    return major, minor


def architectures() -> list[int]:
    """Those that it compiles for: 86 stands for sm_86."""
    return list(_call("nvrtcGetSupportedArchs")[0])


def _driver_version() -> str:
    try:
        with open("/sys/module/nvidia/version") as file:
            return f"version {file.read().strip()}"
    except OSError:
        return "of unknown version or absent"


def supported_target(target: str) -> str:
    """`target`, or for a GPU that NVRTC does not know, the nearest target that runs on it."""
    kind, _, suffix = target.partition("_")
    wanted = int(suffix.rstrip("af"))
    known = architectures()
    if wanted in known:
        return target
    older = [number for number in known if number < wanted]
    if not older:
        major, minor = version()
        raise UnsupportedError(
            f"this GPU has compute capability {wanted // 10}.{wanted % 10}, but NVRTC "
            f"{major}.{minor} compiles for {min(known) // 10}.{min(known) % 10} and up (the "
            f"NVIDIA driver is {_driver_version()}). Install a CUDA 12 toolkit, build a cubin with "
            "its nvcc and use bindkernel, or set GRKERNEL_DEVICE=cpu"
        )
    nearest = max(older)
    return f"{kind if nearest // 10 == wanted // 10 else 'compute'}_{nearest}"


def compile_program(
    text: str, headers: Mapping[str, str], options: Sequence[str], expressions: Sequence[str]
) -> Output:
    api = _api()
    # NVRTC's own cache starts the CUDA driver, after which a forked child cannot use it.
    flags = _encoded([*options, "--no-cache"])
    contents, names = _encoded(list(headers.values())), _encoded(list(headers))
    (program,) = _call(
        "nvrtcCreateProgram", *_encoded([text, PROGRAM_NAME]), len(names), contents, names
    )
    try:
        for expression in _encoded(expressions):
            _call("nvrtcAddNameExpression", program, expression)
        (status,) = api.nvrtcCompileProgram(program, len(flags), flags)
        log = _text(_fetch("ProgramLog", program))
        if status:
            return Output(False, log or status.name)
        lowered = [api.nvrtcGetLoweredName(program, name)[1] for name in _encoded(expressions)]
        symbols = tuple(_text(symbol or b"") for symbol in lowered)
        return Output(True, log, _text(_fetch("PTX", program)), _fetch("CUBIN", program), symbols)
    finally:
        api.nvrtcDestroyProgram(program)


def _call(name: str, *arguments: object) -> list[Any]:
    status, *results = getattr(_api(), name)(*arguments)
    if status:
        raise CompileError(f"{name} failed with {status.name}")
    return list(results)


def _fetch(what: str, program: object) -> bytes:
    (size,) = _call(f"nvrtcGet{what}Size", program)
    if size <= 1:  # nothing, or a lone NUL
        return b""
    buffer = bytes(size)  # the bindings fill a bytes object in place
    _call(f"nvrtcGet{what}", program, buffer)
    return buffer


def _encoded(texts: Sequence[str]) -> list[bytes]:
    return [text.encode("utf-8", "surrogateescape") for text in texts]


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode("utf-8", "replace")
