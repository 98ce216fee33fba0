"""Each instruction, against the PTX ISA and against what real GPUs have answered."""

import ml_dtypes
import numpy as np
import pytest

import grkernel as cu
from tests.architectures import can_run
from tests.behaviour.execution import evidence, exact
from tests.behaviour.execution.instruction_runs import (
    BATCHES,
    departure_from_the_isa,
    kernel_for,
    run,
)

pytestmark = pytest.mark.not_simulated


@pytest.mark.parametrize("batch", BATCHES, ids=lambda batch: batch[0][0])
def test_instructions_follow_the_isa_and_the_recorded_cards(batch, device_kind):
    results = run(batch)
    assert list(filter(None, map(departure_from_the_isa, results))) == []
    if device_kind == "cpu":
        cards = evidence.committed()
        assert list(filter(None, (evidence.departure(each, cards) for each in results))) == []


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "instruction",
    [
        "vadd.u32.u32.u32.sat v0, v1, v2",
        "vsub.s32.s32.s32.sat v0.h1, v1, v2, v3",
        "vmad.u32.u32.u32.shr7 v0, v1, v2, v3",
        "vmad.u32.u32.u32.sat.shr7 v0, v1, v2, v3",
    ],
)
def test_forms_that_a_gpu_gets_wrong_are_refused(instruction):
    with pytest.raises(cu.UnsupportedError, match="assembler does not compile"):
        kernel_for([(instruction, ["b32"] * 4, None)])(1, 1)(np.zeros(4 * 512, np.uint64))


@pytest.mark.cpu_only
def test_a_card_s_answers_bind_the_cpu_device_bit_for_bit(tmp_path):
    (batch,) = (batch for batch in BATCHES if any(row[0] == "div.rn.f32" for row in batch))
    (ours,) = (each for each in run(batch) if each.row[0] == "div.rn.f32")
    is_nan = np.isnan(ours.scalars.astype(np.uint32).view(np.float32))

    def card(**changes):
        evidence.write(tmp_path / "card.npz.xz", {"simulated": False}, [ours._replace(**changes)])
        return evidence.read(tmp_path / "card.npz.xz")

    other_nans = card(scalars=ours.scalars ^ is_nan.astype(np.uint64))
    other_numbers = card(scalars=ours.scalars ^ (~is_nan).astype(np.uint64))
    assert evidence.departure(ours, [other_nans]) is None
    assert "div.rn.f32" in evidence.departure(ours, [other_numbers])
    assert "div.rn.f32" in evidence.departure(ours, [card(vectors=ours.scalars)])
    assert evidence.departure(ours, [other_numbers, other_nans]) is None  # Cards may differ.
    assert "other operands" in evidence.departure(ours, [card(operands=ours.operands[::-1])])


@pytest.mark.cpu_only
def test_a_rehearsal_is_no_evidence(tmp_path):
    evidence.write(tmp_path / "card.npz.xz", {"simulated": True}, run(BATCHES[0]))
    with pytest.raises(ValueError, match="simulated"):
        evidence.committed(tmp_path)


def test_rounding_down_a_small_addition_to_a_large_number():
    """Whole warps of these take a shorter way than the mixed cases above."""
    kernel = cu.buildkernel("""__global__ void k(const float* a, const float* b, float* c) {
        int i = threadIdx.x; c[i] = __fmaf_rd(a[i], b[i], c[i]); }""")
    generator = np.random.default_rng(0)
    c = generator.choice(np.float32([1e-45, 1e-38, 1, 2**23, 12582913, 3.4028235e38]), 1024)
    c *= generator.choice(np.float32([1, -1]), 1024)
    a = (c * generator.choice([0, 1e-30, 1e-8, 2**-10, 0.1], 1024)).astype(np.float32)
    b = generator.choice(np.float32([0, -0.0, 1e-30, -1e-30, 0.3, -0.3, 1, -1]), 1024)
    b[np.abs(c) > 1e38] *= 1e-9  # or an overflow would send the whole warp the long way
    cases = zip(a.tolist(), b.tolist(), c.tolist(), strict=True)
    expected = [exact.fused(*case, "f32", "rm") for case in cases]
    kernel(1, 1024)(a, b, c)
    assert c.view(np.uint32).tolist() == expected


@pytest.mark.parametrize(
    ("name", "oracle"), [("ex2.approx.ftz", np.exp2), ("tanh.approx", np.tanh)]
)
def test_approximations_of_every_bfloat16(name, oracle):
    if not can_run(90):
        pytest.skip("they need sm_90")
    source = f"""__global__ void k(unsigned* x) {{
        asm("{name}.bf16x2 %0, %0;" : "+r"(x[blockIdx.x * blockDim.x + threadIdx.x])); }}"""
    values = np.arange(2**16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    with np.errstate(all="ignore"):
        expected = oracle(values.astype(np.float32))
    cu.buildkernel(source, options="-arch=sm_90")(128, 256)(values.view(np.uint32))
    np.testing.assert_allclose(values.astype(np.float32), expected, rtol=2**-7, atol=2**-126)


def test_the_dpx_functions_agree_with_nvidia_s_code_for_older_gpus():
    if not can_run(90):
        pytest.skip("their instructions need sm_90")
    names = [
        f"__{name}_{type}"
        for name in ("vimax3", "vimin3", "viaddmax", "viaddmin")
        for type in ("s16x2", "u16x2", "s16x2_relu", "s32_relu")
    ]
    calls = "".join(f"*out++ = {name}(x.x, x.y, x.z);" for name in names)
    source = f"""__global__ void k(const uint3* in, unsigned* out) {{
        uint3 x = in[threadIdx.x]; out += {len(names)} * threadIdx.x; {calls} }}"""
    operands = np.random.default_rng(0).integers(0, 2**32, (512, 3), np.uint32)
    old, new = np.zeros((2, 512, len(names)), np.uint32)
    cu.buildkernel(source, options="-arch=compute_75")(1, 512)(operands, old)
    cu.buildkernel(source, options="-arch=compute_90")(1, 512)(operands, new)
    assert old.any(0).all()
    np.testing.assert_array_equal(new, old)
