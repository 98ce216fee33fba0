"""`getoptions`: how grkernel behaves, in the words of the NECST fork's options."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import MappingProxyType


def getoptions() -> Mapping[str, str]:
    """A read-only map from `grcuda.Option` to the value that best describes this process."""
    schedule = os.environ.get("GRKERNEL_SCHEDULE", "").strip().lower()
    options = {
        "ExecutionPolicy": "sync" if schedule == "sync" else "async",
        "DependencyPolicy": "with-const",
        "RetrieveNewStreamPolicy": "reuse",
        "RetrieveParentStreamPolicy": "same-as-parent" if schedule == "serial" else "disjoint",
        "ForceStreamAttach": "false",
        "InputPrefetch": "true",  # An array is on the device before a kernel that takes it starts.
        "NumberOfGPUs": "1",
        "DeviceSelectionPolicy": "single-gpu",
        "MemAdvisePolicy": "none",
        "BandwidthMatrix": "",
        "DataThreshold": "0.1",
        "EnableComputationTimers": "false",
        "ExportDAG": "false",
        "CuBLASEnabled": "true",
        "CuBLASLibrary": "libcublas.so.13",
    }
    for library in ("CuML", "CuSPARSE", "TensorRT"):
        options |= {f"{library}Enabled": "false", f"{library}Library": ""}
    return MappingProxyType({f"grcuda.{name}": value for name, value in options.items()})
