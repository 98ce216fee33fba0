"""`grkernel run` on each device. Its other tests are in tests/cli."""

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
    assert "run.py" not in result.stderr
