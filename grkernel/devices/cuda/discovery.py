"""Finds the GPUs, or says why there are none.

The first questions go to the driver through ctypes. That spares machines without a GPU the import
of cuda.bindings, and gets an answer from stubs and old drivers, which the bindings cannot load.
"""

from __future__ import annotations

import ctypes
from functools import cache
from typing import NamedTuple

from grkernel.devices.cuda import forking, versions
from grkernel.errors import DeviceError
from grkernel.runtime.contract.device import Device

_LIBRARY = "libcuda.so.1"
_NO_DEVICE = 100
_STUB_LIBRARY = 34

_ADVICE_BY_INIT_STATUS = {
    3: "this happens in a process forked after CUDA was used; start it with the 'spawn' method",
    802: "the system is not ready; check that the driver's daemons (the fabric manager) run",
    803: f"{_LIBRARY} and the kernel's NVIDIA module are different versions; reboot after a "
    "driver upgrade, or reinstall the driver",
    804: "this GPU does not support the forward-compatibility driver; remove cuda-compat from "
    f"the library path and {versions.INSTALL_DRIVER}",
}


class Discovery(NamedTuple):
    devices: tuple[Device, ...] = ()
    reason: str = ""  # why there are none, or why some were left out
    unusable: bool = False  # there are none, though a GPU or its driver is installed


@cache
def find_gpus() -> Discovery:
    """The GPUs that can be used. None gets a context until it is given work."""
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError as error:
        if str(error).startswith(f"{_LIBRARY}: cannot open shared object file: No such file"):
            return Discovery(reason=f"no NVIDIA driver is installed ({_LIBRARY} was not found)")
        return _unusable(f"the NVIDIA driver does not load ({error}); reinstall it")

    status = library.cuInit(0)
    if status == _NO_DEVICE:
        return Discovery(reason="the NVIDIA driver sees no GPU (CUDA_VISIBLE_DEVICES can hide one)")
    if status == _STUB_LIBRARY:
        return _unusable(
            f"{_LIBRARY} is the CUDA toolkit's stub, not a driver; remove the 'stubs' folder from "
            f"LD_LIBRARY_PATH, or {versions.INSTALL_DRIVER}"
        )
    version = ctypes.c_int()
    library.cuDriverGetVersion(ctypes.byref(version))
    if status:
        advice = _ADVICE_BY_INIT_STATUS.get(status, "check that nvidia-smi works")
        return _unusable(
            f"the NVIDIA driver does not start (error {status}; "
            f"{versions.summary(version.value)}): {advice}"
        )
    forking.watch()
    if version.value < versions.OLDEST_DRIVER:
        return _unusable(
            f"the NVIDIA driver is too old for CUDA 13 ({versions.summary(version.value)}); "
            f"{versions.INSTALL_DRIVER}"
        )
    try:
        return _list_gpus(version.value)
    except (DeviceError, ImportError, RuntimeError) as error:
        return _unusable(
            f"cuda-bindings cannot use the NVIDIA driver ({versions.summary(version.value)}): "
            f"{error}; check that nvidia-smi works and that cuda-bindings 13 is installed"
        )


def _list_gpus(driver_version: int) -> Discovery:
    from grkernel.devices.cuda.device import CudaDevice
    from grkernel.devices.cuda.driver import call, cuda
    from grkernel.devices.cuda.gpu import query_gpu

    gpus = [query_gpu(ordinal, driver_version) for ordinal in range(call(cuda.cuDeviceGetCount))]
    if not gpus:
        return Discovery(reason="the NVIDIA driver sees no GPU")
    oldest = versions.OLDEST_ARCHITECTURE
    devices = tuple(CudaDevice(gpu) for gpu in gpus if gpu.architecture >= oldest)
    too_old = ", ".join(str(gpu) for gpu in gpus if gpu.architecture < oldest)
    if not too_old:
        return Discovery(devices)
    reason = (
        f"CUDA 13 compiles for sm_{oldest} (Turing) and newer, which leaves out {too_old} "
        f"({versions.summary(driver_version)}); use a newer GPU, or GRKERNEL_DEVICE=cpu"
    )
    return Discovery(devices, reason, unusable=not devices)


def _unusable(reason: str) -> Discovery:
    return Discovery(reason=reason, unusable=True)
