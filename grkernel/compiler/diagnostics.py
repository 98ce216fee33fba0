"""Turns a compiler's log into an error that shows the user's lines and none of ours."""

from __future__ import annotations

import re
from collections.abc import Mapping

from grkernel.compiler.nvrtc import PROGRAM_NAME
from grkernel.compiler.options import Options
from grkernel.compiler.preparing.text import STRING_ORIGIN
from grkernel.compiler.request import NameExpressionError
from grkernel.compiler.standard_headers import DECLARED_IN
from grkernel.errors import CompileError
from grkernel.nidl.demangle import demangle
from grkernel.ptx.scan import source_files, source_locations

APPENDIX = "/<grkernel>/appendix"
NAME_MAP = "__nv_name_map"  # NVRTC's name for the text of the name expressions
MAX_ERRORS_IN_MESSAGE = 5
IN_THE_PTX = re.compile(r"(?m)^ptxas application ptx input, line (\d+); (?:error|fatal) *: (.*)")
# For an older target, NVIDIA's headers leave these names out, and its tools refuse the rest.
NEEDS_HOPPER = re.compile(
    r"requires \.target sm_90|before_SM_90|'(wgmma|setmaxnreg|tensormap\.replace).* on \.target"
    r"|cluster.* this GPU architecture|identifier \"__cluster"
    r'|has no member "(this_cluster|cluster_group|cp_async_bulk|fence_proxy_async)'
)
ASK_FOR_HOPPER = (
    "This is code for compute capability 9.0; build it with the option -arch=sm_90a, or on the "
    "CPU device set GRKERNEL_ARCH=sm_90a"
)

_OURS = (NAME_MAP, APPENDIX, PROGRAM_NAME)
_ERROR = re.compile(r"(?m)^\S.*?\b(?:error|fatal)\b[^:\n]*: *(.*)")
_FROM_GXX = re.compile(r"(?m)^(.+?):(\d+)(?::\d+)?: (?:fatal (?=error))?((?:error|warning): .*)")
_NOISE = re.compile(
    r"(?m)^(?:Remark: |(?: and )?\d+ (?:catastrophic )?errors?\b|[Cc]ompilation term).*"
)


def _blocks(log: str) -> list[str]:
    """One block for each diagnostic, with its quoted line and its notes."""
    blocks = (block.strip("\n") for block in re.split(r"\n\n(?=\S)", _NOISE.sub("", log)))
    return list(filter(None, blocks))


def _errors(log: str) -> list[str]:
    return [block for block in _blocks(log) if _ERROR.search(block)]


def first_error(log: str) -> str:
    """An unknown type in a kernel's parameters gives two errors before its own."""
    preceding = r'.*(attribute "__global__" does not apply|incomplete type "void")'
    return next((block for block in _errors(log) if not re.match(preceding, block)), "")


def severity(log: str) -> int:
    return 0 if only_names_failed(log) else len(_errors(log))


def in_nvrtc_form(log: str) -> str:
    """nvcc's log. It differs only where g++ has preprocessed."""
    log = re.sub(r"(?m)^(In file included| +) from .*\n", "", log)
    log = re.sub(r"fatal error: (.*): No such file.*", r'error: cannot open source file "\1"', log)
    return _FROM_GXX.sub(r"\1(\2): \3\n", re.sub(r'("@\d+)"', r'\1 "', log))


def needs_device_runtime(log: str) -> bool:
    return bool(re.search(r"kernel launch|[\"']_*cuda[A-Z]", first_error(log).partition("\n")[0]))


def holds_for_nvcc(log: str) -> bool:
    """Whether NVRTC's failure is one that nvcc would only repeat."""
    lacks_semicolon = re.match(r'.*: expected a ";"\n( *)\S.*\n\1\^', first_error(log))
    return bool(lacks_semicolon) or only_names_failed(log) or "uses too much" in log


def is_misspelt(log: str, preprocessed: str) -> bool:
    """Whether NVRTC lacks a name that occurs once in nvcc's input, so nothing declares it."""
    unknown = re.match(r'.*identifier "(?!__|typeof|_[A-Z])(\w+)" is undefined', first_error(log))
    return unknown is not None and len(re.findall(rf"\b{unknown[1]}\b", preprocessed)) == 1


def chosen_log(nvrtc: str, nvcc: str) -> tuple[str, str]:
    """When both fail: the log that shows the real mistake, and a note on the other."""
    first, second = (first_error(log).partition("\n")[0] for log in (nvrtc, nvcc))
    if not nvrtc or only_names_failed(nvcc):
        return nvcc, ""
    if "open source file" in second or "): " not in first:
        is_same_place = first.partition(": ")[0] == second.partition(": ")[0]
        return nvrtc, "" if is_same_place else f"nvcc fails too: {second or nvcc.strip()}"
    if shared := [block for block in _errors(nvrtc) if block.partition("\n")[0] in nvcc]:
        return "\n\n".join(shared), ""  # The others are about host code or NVRTC's limits.
    return nvcc, f"That is from nvcc, which was tried after NVRTC failed with: {first}"


def nvcc_advice(log: str, has_host_headers: bool, remedy: str) -> str:
    if re.match('.*identifier ".*" is undefined', first_error(log)) and not has_host_headers:
        return ""
    return (
        "NVRTC lacks the host's headers (and so Eigen, most of Thrust and much of std::), GNU "
        f"extensions and `__device__` lambdas. If that is the cause, {remedy}"
    )


def only_names_failed(log: str) -> bool:
    """Whether the user's code compiled, and only our name expressions or appendix did not."""
    errors = _errors(log)
    return bool(errors) and all(
        block.startswith(_OURS) and "catastrophic" not in block for block in errors
    )


def _is_about_our_text(block: str) -> bool:
    """libcu++ defines INFINITY and NAN again, whatever the stand-in for <math.h> has done."""
    return block.startswith(_OURS) or bool(re.search(r'#47-D.*"(INFINITY|NAN)"', block))


def readable(log: str) -> str:
    blocks = [block for block in _blocks(log) if not _is_about_our_text(block)]
    text = "\n\n".join(blocks)
    text = re.sub(r"__GRKERNEL_COMPUTED\(\d+, (.*)\)", r"\1", text)
    text = re.sub(r'(?m)^@\d+ ".*"\(1\):', "in an #include of a macro:", text)
    return re.sub(r" at line \d+ of __nv_name_map", "", text)


def with_source_lines(log: str, ptx: str, sources: Mapping[str, str]) -> str:
    """Replace the PTX line numbers in ptxas's errors by source lines."""
    files, lines = source_files(ptx), ptx.split("\n")

    def placed(error: re.Match[str]) -> str:
        for line in reversed(lines[: int(error[1])]):
            places = (place for each in source_locations(line) for place in each.outwards())
            for file, number, *_ in places:
                if number and (text := sources.get(files.get(file, ""))) is not None:
                    quoted = "".join(text.split("\n")[number - 1 : number])
                    return f"{files[file]}({number}): error: ptxas: {error[2]}\n  {quoted}\n"
        return error[0]

    return IN_THE_PTX.sub(placed, re.sub(r"ptxas fatal *: Ptx assembly aborted.*", "", log))


def compile_error(origin: str, log: str, options: Options, note: str) -> CompileError:
    errors = _errors(log)
    reasons = [match[1] for match in map(_ERROR.search, errors) if match]
    if only_names_failed(log):
        return NameExpressionError(reasons[0], log)
    if missing := re.search(r"Unresolved extern function '([^']+)'", log):
        if NEEDS_HOPPER.search(missing[1]):
            return CompileError(f"{origin} does not compile: {missing[1]}\n{ASK_FOR_HOPPER}", log)
        return CompileError(
            f"{origin}: device code calls {demangle(missing[1]).name}, which has no definition for "
            "the device. Define it in this source or a header, without host calls such as fprintf, "
            "exit or cudaMalloc",
            log,
        )
    shown = [readable(block) for block in errors if not block.startswith(_OURS)]
    shown = list(dict.fromkeys(shown)) or reasons[:1] or [log]  # Unrolling repeats an error.
    if len(shown) > MAX_ERRORS_IN_MESSAGE:
        more = len(shown) - MAX_ERRORS_IN_MESSAGE
        shown = [*shown[:MAX_ERRORS_IN_MESSAGE], f"... and {more} more, in this error's `log`"]
    parts = [f"{origin} does not compile:", *map(_clipped, shown), *_hints(log, options), note]
    return CompileError("\n".join(filter(None, parts)), readable(log) or log)


def _clipped(block: str) -> str:
    lines = block.split("\n")[:30]
    return "\n".join(line if len(line) <= 400 else f"{line[:400]} ..." for line in lines)


def _hints(log: str, options: Options) -> list[str]:
    hints = []
    if 'open source file "curand' in log:
        hints.append("cuRAND's headers are a package of their own: pip install nvidia-curand")
    elif re.search(r'open source file "(cute|cutlass)/', log):
        hints.append("For CUTLASS, pip install nvidia-cutlass, or give its folder in include_dirs")
    elif "open source file" in log:
        folders = ", ".join(options.include_dirs) or "empty"
        hints.append(f"Give the header's folder in include_dirs, which is now: {folders}")
    if needs_device_runtime(log):
        hints.append("Kernels cannot launch kernels or call the CUDA runtime here")
    for names, header in DECLARED_IN.items():
        if match := re.search(f'identifier "({names})" is undefined', log):
            hints.append(f"{match[1]} needs #include <{header}>")
    if re.search(r'"s?rand"', log):
        hints.append("Device code has no rand(); use <curand_kernel.h>, or pass in random numbers")
    if f"{STRING_ORIGIN}(" in log and "missing closing quote" in log:
        hints.append(
            'Python turns \\n into a new line; write the source as a raw string, r"""..."""'
        )
    if re.search(r"(?m)^ +(```|%%\w)", log):
        hints.append("The text has a Markdown fence or a notebook's %% line; leave it out")
    if re.search(r'(?m)"(texture|surface)" is undefined|(texture|surface) is not a template', log):
        hints.append(
            "CUDA 12 removed texture<...> and surface<...> references; take a cudaTextureObject_t "
            "or cudaSurfaceObject_t parameter, and pass a cu.Texture"
        )
    if "uses too much shared data" in log:
        hints.append(
            "For over 48 KiB, declare an `extern __shared__` array and launch with "
            "kernel(grid, block, shared_bytes)"
        )
    if re.search(r"uses too much (global )?constant data", log):
        hints.append("A GPU has 64 KiB for __constant__ variables; make the large ones __device__")
    if NEEDS_HOPPER.search(log):
        hints.append(ASK_FOR_HOPPER)
    elif re.search(r"requires \.target sm_|not supported on \.target", log):
        hints.append("On the CPU device, options='-arch=sm_NN' or GRKERNEL_ARCH chooses the GPU")
    if re.search("[\u2018\u2019\u201c\u201d\u2013\u2212]", log):
        hints.append("The text has typographic quotes or dashes; retype them as plain ones")
    if re.search(r'namespace "std" has no member', log):
        hints.append("Device code has only part of std::; see libcu++'s <cuda/std/...> for more")
    return hints
