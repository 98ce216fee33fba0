"""`fuse_dot_products` makes one instruction of six, in a kernel that asks for it."""

import numpy as np
import pytest

import grkernel as cu
from grkernel.devices.cpu.executor import jit

SOURCE = """__global__ void dot(const unsigned* a, const unsigned* b, float* sums) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    asm("{ .reg .b32 grkernel_dot, q, r, s;"
        "and.b32 grkernel_dot, %1, 0xffff0000; and.b32 q, %2, 0xffff0000; shl.b32 r, %1, 16;"
        "shl.b32 s, %2, 16; fma.rn.ftz.f32 %0, grkernel_dot, q, %0; fma.rn.ftz.f32 %0, r, s, %0; }"
        : "+f"(sums[i]) : "r"(a[i]), "r"(b[i]));
}"""

pytestmark = pytest.mark.skipif(not jit.host_processor().has_bf16_dot, reason="no AVX-512 BF16")


@pytest.fixture
def build(monkeypatch, capsys):
    monkeypatch.setenv("GRKERNEL_DUMP_IR", "fuse_dot_products")

    def run(source, a, b, sums):
        sums = sums.copy()
        with cu.device("cpu"):
            cu.buildkernel(source)(len(a) // 64, 64)(a, b, sums)
        return sums, "dot.f32" in capsys.readouterr().err

    return run


def test_it_rounds_and_flushes_as_two_multiply_adds_do(build):
    random, count = np.random.default_rng(0), 1 << 20
    exponents = [0, 1, 2, 60, 63, 64, 65, 120, 126, 127, 128, 190, 191, 254, 255]

    def halves(size):
        fractions = random.integers(0, 128, size) * random.integers(0, 2, size)
        signs = random.integers(0, 2, size) << 15
        return (signs | random.choice(exponents, size) << 7 | fractions).astype(np.uint16)

    a, b, sums = (halves(2 * count).view(each) for each in "IIf")
    fused, is_fused = build(SOURCE, a, b, sums)
    plain, is_fused_too = build(SOURCE.replace("r, s, %0", "s, r, %0"), a, b, sums)
    assert is_fused
    assert not is_fused_too
    np.testing.assert_array_equal(fused, plain)
    np.testing.assert_array_equal(*(np.signbit(x[x == 0]) for x in (fused, plain)))


def test_a_kernel_that_does_not_ask_keeps_a_sum_that_rounds_up_to_a_normal_float(build):
    a, b = (np.full(64, each, np.uint32) for each in (0x1A000000, 0x99C00000))  # -0.75 * 2^-150
    sums = np.full(64, 2.0**-126, np.float32)
    np.testing.assert_array_equal(build(SOURCE.replace("grkernel_dot", "p"), a, b, sums)[0], sums)


@pytest.mark.parametrize(
    ("old", "new"), [(".ftz", ""), ("%2, 16", "%2, 15"), ("r, %1", "r, %2"), (" r,", " q,")]
)
def test_what_only_looks_like_it_is_left_alone(build, old, new):
    source = SOURCE.replace(old, new).replace("q, q, s;", "q, s;")
    assert not build(source, *(np.zeros(64, each) for each in "IIf"))[1]
