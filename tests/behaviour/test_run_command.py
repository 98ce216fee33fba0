"""`grkernel run` on each device. Its other tests are in tests/cli."""

import re

from tests.cli.child import python_module


def test_a_fault_in_the_last_launch_fails_a_script_that_exits_well(tmp_path):
    (script := tmp_path / "late.py").write_text("""
import sys
import grkernel as cu
cu.buildkernel("__global__ void k(int* a) { a[1 << 28] = 1; }")(1, 1)(a := cu.array([0], "int"))
sys.exit(0)
""")
    result = python_module("grkernel", "run", script)
    assert (result.returncode, "KernelFault" in result.stderr) == (1, True)
    assert "grkernel/cli" not in result.stderr


def test_analyze_reports_each_different_launch_and_keeps_the_results(tmp_path):
    (script := tmp_path / "strides.py").write_text("""
import numpy as np, grkernel as cu
add = cu.buildkernel("__global__ void add(int* a, int step) { a[threadIdx.x * step] += 1; }")
a = np.zeros(1000, np.int32)[1:]
for step in (1, 1, 2, 3, 4, 5, 6, 7):
    add(1, 32)(a, step)
print("first", a[0])
""")
    result = python_module("grkernel", "run", "--analyze", script)
    assert (result.returncode, result.stderr) == (0, "")
    sectors = re.findall(r"\^ global load: 1 request, (\d+) sectors", result.stdout)
    assert sectors == ["4", "8", "12", "16", "20"]
    assert result.stdout.endswith("further launches are not analyzed\n\nfirst 8\n")
