"""Showing an array downloads what is shown."""

import pytest

import grkernel as cu

pytestmark = pytest.mark.sim_only


@pytest.mark.parametrize("shape", [(1 << 24,), (4096, 4096), (2, 1 << 23), (256, 256, 256)])
def test_a_large_array_stays_on_the_gpu(machine, shape):
    a = cu.DeviceArray("int", shape)
    cu.buildkernel("__global__ void f(int* a) { a[0] = 77; }")(1, 1)(a)
    machine.transfers.clear()
    assert "77" in a._repr_html_()
    assert "77" in repr(a)
    assert 0 < machine.transfers["downloaded_bytes"] <= 2 << 20  # of 64 MiB
