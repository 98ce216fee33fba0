"""For tests of what only some GPUs have."""

import os

import pytest

import grkernel as cu
from grkernel.compiler import nvrtc


def architecture():
    """Of the current device: 86 for compute capability 8.6."""
    properties = cu.device().properties
    return 10 * properties.computeCapabilityMajor + properties.computeCapabilityMinor


def require_architecture(oldest, what):
    if architecture() < oldest:
        pytest.skip(f"{what} needs sm_{oldest}, and this is sm_{architecture()}")


def can_run(oldest):
    """Code that is built for this architecture. The CPU device runs any, unless it has a name."""
    runs_any = cu.device().name == "cpu" and not os.environ.get("GRKERNEL_ARCH")
    return runs_any or architecture() >= oldest


def a_hopper():
    """A device that runs what is built with `-arch=sm_90a`. The simulator's second GPU is one."""
    if cu.device().name == "cpu":
        return cu.device()
    for device in cu.getdevices():
        if device.name != "cpu" and device.properties.computeCapabilityMajor == 9:
            return device
    pytest.skip("needs a GPU of compute capability 9.0")


HOPPER = "-arch=sm_90a"


def require_hopper():
    """For code that is built with `HOPPER`, which no newer GPU runs."""
    if not can_run(90) or architecture() > 90:
        pytest.skip(f"this needs sm_90a, and this is sm_{architecture()}")


def require_nvrtc(oldest, what):
    if nvrtc.version() < oldest:
        pytest.skip(f"{what} needs NVRTC {oldest[0]}.{oldest[1]}")
