import pytest

import grkernel as cu

SOURCE = """
__global__ void inc(int* a, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) a[i] += 1;
}
__global__ void spin(unsigned* a, int rounds) {
    unsigned x = a[0];
    for (int i = 0; i < rounds; i++) x = x * x + 1;
    a[0] = x;
}"""


@pytest.fixture(scope="session")
def module():
    """Its kernels have run, so that a test sees no compile."""
    module = cu.buildmodule(SOURCE)
    module.inc(1, 32)(cu.DeviceArray("int", 32), 32)
    module.spin(1, 1)(cu.DeviceArray("uint32", 1), 1)
    cu.synchronize()
    return module


@pytest.fixture(autouse=True)
def results(tmp_path, monkeypatch):
    """The folder of tuning results, which starts empty."""
    monkeypatch.setenv("GRKERNEL_TUNING_DIR", str(tmp_path / "results"))
    return tmp_path / "results"
