"""Where nvcc is, and the libraries and headers of the one version of CUDA that this process uses.

Libraries are loaded by path, because PyTorch may have loaded others with the same names.
"""

from __future__ import annotations

import ctypes
import os
import shutil
import sys
from functools import cache
from pathlib import Path

from grkernel.errors import UnsupportedError

OWN_HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")
INSTALL_NVCC = "in grkernel's folder, run: pip install '.[nvcc]'"
DRIVER = "libcuda.so.1"

# One file from each package of headers: CCCL, the runtime's, the compiler's and cuRAND.
_LANDMARKS = (
    "cccl/cuda/std/version",
    "cuda_runtime_api.h",
    "crt/host_defines.h",
    "curand_kernel.h",
)
# CUDA 13's wheels share one folder, and CUDA 12's have one each.
_FOLDERS_OF_CUDA_12 = ("cuda_nvrtc", "cuda_runtime", "nvfatbin", "cublas", "curand")


@cache
def driver_version() -> int:
    """As 1000 * major + 10 * minor; 0 without a driver. Asking does not start the driver."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL(DRIVER).cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value


@cache
def cuda_major() -> int:
    """12 under a CUDA 12 driver, which loads no cubin of CUDA 13's, if that NVRTC is installed."""
    return 12 if library_path("nvrtc", 12) and driver_version() // 1000 == 12 else 13


def install_command() -> str:
    """What to run in a clone of grkernel, to get all that this machine's driver needs."""
    return "pip install '.[cu12]'" if driver_version() // 1000 == 12 else "pip install ."


@cache
def prefixes(major: int) -> tuple[str, ...]:
    if major == 12:
        candidates = [f"{path or '.'}/nvidia/{n}" for path in sys.path for n in _FOLDERS_OF_CUDA_12]
    else:
        toolkits = (os.environ.get(name, "") for name in ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"))
        wheels = (f"{path or '.'}/nvidia/cu13" for path in sys.path)
        candidates = [*wheels, *toolkits, "/usr/local/cuda"]
    return tuple(os.path.abspath(path) for path in candidates if os.path.isdir(path))


def library_path(name: str, major: int) -> str | None:
    paths = (f"{p}/{lib}/lib{name}.so.{major}" for p in prefixes(major) for lib in ("lib", "lib64"))
    return next(filter(os.path.exists, paths), None)


def load_library(name: str, major: int | None = None) -> ctypes.CDLL:
    """One such as "cublas", from a wheel, a toolkit or the system. Raises OSError."""
    major = major or cuda_major()
    return ctypes.CDLL(library_path(name, major) or f"lib{name}.so.{major}")


def header_path(name: str) -> str | None:
    """CUDA 13's CCCL and `crt` serve CUDA 12 too."""
    paths = (f"{prefix}/include/{name}" for prefix in (*prefixes(cuda_major()), *prefixes(13)))
    return next(filter(os.path.exists, paths), None)


@cache
def header_folders() -> tuple[str, ...]:
    folders = []
    for landmark in _LANDMARKS:
        if path := header_path(landmark):
            folders.append(path.removesuffix(f"/{landmark.removeprefix('cccl/')}"))
    return (*dict.fromkeys(folders), OWN_HEADERS)


def landmark_headers() -> list[str]:
    """One file from each package of headers that is installed."""
    return list(filter(None, map(header_path, _LANDMARKS)))


def nvcc_path() -> Path:
    for prefix in map(Path, prefixes(13)):
        if (prefix / "bin/nvcc").exists() and any(prefix.glob("lib*/libcudart.so.13")):
            return prefix / "bin/nvcc"
    raise UnsupportedError(f"nvcc 13 is needed, but not installed; {INSTALL_NVCC}")


def gxx_path() -> str:
    if path := shutil.which("g++"):
        return path
    raise UnsupportedError(
        "nvcc needs g++, which is not on PATH; install it, as with: apt install g++"
    )


def nvcc_prefixes() -> list[Path]:
    """nvcc's own, then those of wheels, which may be installed in several places."""
    wheels = (Path(each) for each in prefixes(13) if each.endswith("/nvidia/cu13"))
    return list(dict.fromkeys([nvcc_path().parents[1], *wheels]))


def nvcc_header_folders() -> list[Path]:
    """Older programs include NVTX's headers without their folder."""
    found = (prefix / name for name in ("include", "include/nvtx3") for prefix in nvcc_prefixes())
    return [folder for folder in found if folder.is_dir()]
