"""Maps the standard headers that NVRTC lacks to their replacements in `include/`."""

# ruff: noqa: SIM905  (tables of words read best as text)

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from grkernel.compiler.installation import OWN_HEADERS, header_path

HOST_ONLY = "grkernel/host_only.h"
EVERYTHING = "grkernel/stdcxx.h"
MATH_LIBRARIES = "grkernel/math_libraries.h"

_C_HEADERS = "assert float limits math stddef stdint stdio stdlib string time"
_CUBLAS_AND_KIN = "cublas.h cublas_v2.h cufft.h cufftXt.h cusolverDn.h cusolverSp.h cusparse.h"
_FROM_LIBCUXX = "algorithm array complex functional limits numeric tuple type_traits utility"

_STAND_INS = {
    **{f"{name}.h": f"{name}.h" for name in _C_HEADERS.split()},
    **{f"c{name}": f"{name}.h" for name in _C_HEADERS.split()},
    **{name: f"grkernel/{name}.h" for name in _FROM_LIBCUXX.split()},
    **dict.fromkeys(("inttypes.h", "cinttypes"), "stdint.h"),
    **dict.fromkeys(("sys/types.h", "malloc.h"), "stdlib.h"),
    **dict.fromkeys(("stdbool.h", "stdalign.h", "initializer_list", "new"), "stddef.h"),
    **dict.fromkeys(("stdarg.h", "cstdarg", "iso646.h", "ciso646"), "stddef.h"),
    **dict.fromkeys(_CUBLAS_AND_KIN.split(), MATH_LIBRARIES),
    "memory.h": "string.h",
    "bits/stdc++.h": EVERYTHING,
    "cub/cub.cuh": "grkernel/cub.h",
    "thrust/complex.h": "grkernel/thrust_complex.h",
}

# Headers of things that only host code can use. They are read as empty.
_HOST_HEADERS = """
    any atomic bit bitset cctype cerrno cfenv charconv chrono clocale codecvt concepts
    condition_variable csetjmp csignal cwchar cwctype deque exception execution filesystem format
    forward_list fstream future iomanip ios iosfwd iostream istream iterator list locale map memory
    mutex numbers optional ostream queue random ranges ratio regex set shared_mutex span sstream
    stack stdexcept streambuf string string_view system_error thread typeindex typeinfo
    unordered_map unordered_set valarray variant vector version
    ctype.h errno.h fenv.h locale.h setjmp.h signal.h wchar.h wctype.h
    dirent.h dlfcn.h err.h fcntl.h getopt.h libgen.h poll.h pthread.h sched.h semaphore.h strings.h
    unistd.h conio.h windows.h immintrin.h x86intrin.h omp.h mpi.h png.h
    cublasLt.h cublasXt.h cuda_gl_interop.h cuda_egl_interop.h cuda_profiler_api.h cudaEGL.h
    cudaGL.h cudaProfiler.h cudnn.h curand.h cusparse_v2.h nccl.h npp.h nvml.h nvrtc.h nvToolsExt.h
""".split()
_HOST_FOLDERS = (
    *"arpa/ bits/ linux/ netinet/ sys/ X11/ EGL/ GL/ GLES3/ GLFW/ SDL2/ vulkan/".split(),
    *"gtest/ nvtx3/ opencv2/ pybind11/ cub/device/ thrust/ ATen/ c10/ torch/".split(),
)
_THRUST_FOR_DEVICES = re.compile(
    r"thrust/((functional|pair|tuple|version)\.h|iterator/|detail/config)"
)

# What nvcc includes in every file without being asked, and the errors that miss it.
_IMPLICIT = ("math.h", "limits.h", "stdint.h", "stdlib.h", "float.h", "string.h")
_MISSES_IMPLICIT = re.compile(
    r'"(u?int\w+_t|uint|ushort|ulong|ssize_t|M_\w+|\w+_(MAX|MIN|EPSILON|BIT)|NAN|INFINITY|HUGE_VALF?'
    r'|offsetof)"|declared implicitly|\bstd\b'
)
DECLARED_IN = {
    "(?:__)?half2?|__float2half\\w*|__half2float": "cuda_fp16.h",
    "(?:__)?nv_bfloat162?": "cuda_bf16.h",
    r"__nv_fp8\w*": "cuda_fp8.h",
    "CUtensorMap": "cuda.h",
    "cu(?:Float|Double)?Complex": "cuComplex.h",
    r"curandState\w*": "curand_kernel.h",
    r"CUDART_\w+_F": "math_constants.h",
}
_ATEN_FLOATS = {
    "Half|BFloat16": "grkernel/aten_floats.h",
    "Float8_e4m3fn|Float8_e5m2": "grkernel/aten_float8.h",
}
_THRUST_NAMES = {
    "(make_)?tuple|tie|get": "thrust/tuple.h",
    "(make_)?pair": "thrust/pair.h",
    "plus|minus|multiplies|m(ax|in)imum|less|greater|equal_to": "thrust/functional.h",
}
# Under NVRTC these define `uint64_t` as `unsigned long long`, unlike Linux.
_DEFINE_INT64 = ("cccl/cuda/std/cstdint", "cuda_awbarrier_helpers.h", "cuda_pipeline_helpers.h")
_WITH_LONG = {
    "signed long long": "signed long",
    "ULLONG_MAX": "0xffffffffffffffffUL",
    "LLONG_MAX": "0x7fffffffffffffffL",
    "LLONG_MIN": "(-0x7fffffffffffffffL - 1)",
}


def forwarding_headers() -> dict[str, str]:
    """Text for each missing header, for a library whose own includes are not rewritten."""
    pairs = {**dict.fromkeys(_HOST_HEADERS, HOST_ONLY), **_STAND_INS}.items()
    return {name: f"#include <{file}>\n" for name, file in pairs if name != file}


def stand_in(header: str) -> str | None:
    """The file in `include/` that replaces this header, if it needs replacing."""
    if header in _STAND_INS:
        return _STAND_INS[header]
    if _THRUST_FOR_DEVICES.match(header):
        return None
    return HOST_ONLY if header in _HOST_HEADERS or header.startswith(_HOST_FOLDERS) else None


def aten_headers(code: str) -> list[str]:
    """For code that uses PyTorch's short floats, and has no definitions of its own there."""
    names = "|".join(_ATEN_FLOATS)
    is_used = re.search(r"\b(at|c10|torch)\s*::|using namespace (at|c10|torch)\b", code)
    if not is_used or re.search(rf"namespace\s+(at|c10)\s*\{{[^}}]*\b({names})\s*[{{=;:]", code):
        return []
    return [file for types, file in _ATEN_FLOATS.items() if re.search(rf"\b({types})\b", code)]


def implied_headers(log: str, code: str, has_host_headers: bool) -> list[str]:
    """Headers for names in code that failed, which nvcc's or the real headers would bring in."""
    headers = [*_IMPLICIT] if _MISSES_IMPLICIT.search(log) else []
    failed = set(re.findall(r"\w+", log))
    names = failed if "namespace std" in code else failed & {*re.findall(r"std::(\w+)", code)}
    names |= {*re.findall(r'namespace "std" has no member "(\w+)"', log)}  # as CUTLASS's headers do
    headers += sorted({in_std()[name] for name in names if name in in_std()})
    if has_host_headers:
        headers += (file for names, file in DECLARED_IN.items() if re.search(f'"({names})"', log))
        headers += (
            file
            for names, file in _THRUST_NAMES.items()
            if re.search(rf"thrust::({names})\b", code)
        )
    return list(dict.fromkeys(headers))


@cache
def in_std() -> dict[str, str]:
    """A stand-in that offers each of these names in `std`."""
    files = [_STAND_INS[name] for name in _FROM_LIBCUXX.split()]
    files += (f"{name}.h" for name in _C_HEADERS.split())
    texts = {file: Path(OWN_HEADERS, file).read_text("utf-8") for file in files}
    return {
        name: file for file in files for name in re.findall(r"_GRK_C(?:XX)?\((\w+)", texts[file])
    }


@cache
def with_long_int64() -> dict[str, str]:
    """Mended copies of NVIDIA's headers, which NVRTC takes before those on the disk."""
    paths = {name.removeprefix("cccl/"): header_path(name) for name in _DEFINE_INT64}
    texts = {name: Path(path).read_text("latin-1") for name, path in paths.items() if path}
    pattern = "|".join(_WITH_LONG)
    return {name: re.sub(pattern, lambda m: _WITH_LONG[m[0]], text) for name, text in texts.items()}
