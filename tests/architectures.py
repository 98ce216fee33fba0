"""For tests of what only some GPUs have."""

import os

import pytest

import grkernel as cu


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
