"""Inline `mma`, `ldmatrix` and `movmatrix`, with fragments packed by the PTX ISA's formulas."""

import re
from fractions import Fraction

import numpy as np
import pytest

import grkernel as cu
from tests.architectures import HOPPER, architecture, require_architecture, require_hopper
from tests.behaviour.execution.fragments import (
    LANE,
    G,
    T,
    a_fragment,
    b_fragment,
    c_fragment,
    random_matrix,
    registers,
    sparse_metadata,
    sparsified,
)

pytestmark = pytest.mark.not_simulated

ON_HOPPER = re.compile(r"e4m3|e5m2|m16n8k.*f64")
ON_TURING = re.compile(r"^mma\.sync.*(m8n8k(16|32|128)|m(8n8k4|16n8k8).*\.f16\.f16)")


def execute(instruction, outputs, *operands, tail=""):
    """Run one instruction. An operand has a row of registers for each lane; 1-D has no braces."""
    target = min(architecture(), 80)
    if ON_HOPPER.search(instruction):
        require_hopper()
        target = 90
    elif not ON_TURING.search(instruction):
        require_architecture(80, "this form of mma")
    data = np.column_stack(operands)
    bits, names = data.itemsize * 8, iter(range(outputs + data.shape[1]))

    def take(count):
        return "{" + ", ".join(f"r{next(names)}" for _ in range(count)) + "}"

    texts = [take(outputs), *(take(o.shape[1]) if o.ndim > 1 else take(1)[1:-1] for o in operands)]
    step = 4 * bits  # bytes from a register to the next, past all 32 lanes
    loads = (f"ld.global.b{bits} r{outputs + n}, [p + {n * step}];" for n in range(data.shape[1]))
    stores = (f"st.global.b{bits} [p + {n * step}], r{n};" for n in range(outputs))
    ptx = f"""
    .version {8.7 if target == 90 else 8.5}
    .target sm_{target}
    .address_size 64
    .visible .entry k(.param .u64 data) {{
      .reg .b{bits} r<32>; .reg .b64 p; .reg .b32 lane;
      ld.param.u64 p, [data]; cvta.to.global.u64 p, p;
      mov.u32 lane, %laneid; mad.wide.u32 p, lane, {bits // 8}, p;
      {" ".join(loads)}
      {instruction} {", ".join(texts)}{tail};
      {" ".join(stores)}
      ret;
    }}"""
    memory = cu.array(np.ascontiguousarray(data.T))
    cu.bindkernel(ptx.encode(), "k(data: inout pointer void)")(1, 32)(memory)
    return memory.numpy()[:outputs].T


def decode(form):
    shape, *types = form.split(".")[:5]
    return *map(int, re.findall(r"\d+", shape)), *types


def mnemonic(form, prefix="mma", options=""):
    shape, rest = form.split(".", 1)
    return f"{prefix}.sync.aligned.{shape}.row.col{options}.{rest}"


@pytest.mark.parametrize(
    "form",
    [
        *(f"m16n8k{k}.{t}.f16.f16.{t}" for k in (8, 16) for t in ("f16", "f32")),
        *(f"m16n8k{k}.f32.bf16.bf16.f32" for k in (8, 16)),
        *(f"m16n8k{k}.f32.tf32.tf32.f32" for k in (4, 8)),
        "m8n8k4.f64.f64.f64.f64",
        *(f"m16n8k{k}.f64.f64.f64.f64" for k in (4, 8, 16)),
        *("m16n8k32.f32.e4m3.e5m2.f32", "m16n8k16.f16.e5m2.e4m3.f16"),
        *("m8n8k16.s32.s8.u8.s32", "m16n8k16.s32.u8.s8.s32", "m16n8k32.s32.u8.u8.s32"),
        *("m8n8k32.s32.s4.u4.s32", "m16n8k32.s32.u4.s4.s32", "m16n8k64.s32.s4.s4.s32"),
        "m8n8k128.s32.b1.b1.s32.xor.popc",
        "m16n8k128.s32.b1.b1.s32.and.popc",
        "m16n8k256.s32.b1.b1.s32.xor.popc",
    ],
)
def test_dense_product(form):
    m, n, k, d_type, a_type, b_type, c_type = decode(form)
    rng = np.random.default_rng(0)
    a, b = random_matrix(rng, a_type, m, k), random_matrix(rng, b_type, k, n)
    c = random_matrix(rng, c_type, m, n)
    expected = c_fragment(c + ((a[:, None] ^ b.T).sum(-1) if "xor" in form else a @ b), d_type)
    operands = a_fragment(a, a_type), b_fragment(b, b_type), c_fragment(c, c_type)
    np.testing.assert_array_equal(execute(mnemonic(form), expected.shape[1], *operands), expected)


@pytest.mark.parametrize(
    "form", ["row.col.f32.f16.f16.f32", "col.row.f16.f16.f16.f16", "col.col.f32.f16.f16.f16"]
)
def test_four_products_in_quad_pairs(form):
    a_layout, b_layout, d_type, _, _, c_type = form.split(".")
    rng = np.random.default_rng(1)
    a, b, c = (random_matrix(rng, "f16", 4, *shape) for shape in [(8, 4), (4, 8), (8, 8)])
    which, high, i = G % 4, 4 * (LANE >= 16), np.arange(4)

    def accumulator(matrix, type):
        i = np.arange(8)
        if type == "f16":
            return registers(matrix[which, T + high, i], type)
        row, column = (LANE & 1) + (i & 2) + high, (i & 4) + (LANE & 2) + (i & 1)
        return registers(matrix[which, row, column], type)

    expected = accumulator(a @ b + c, d_type)
    operands = (
        registers(a[which, T + high, i] if a_layout == "row" else a[which, i + high, T], "f16"),
        registers(b[which, T, i + high] if b_layout == "row" else b[which, i, T + high], "f16"),
        accumulator(c, c_type),
    )
    result = execute(f"mma.sync.aligned.m8n8k4.{form}", expected.shape[1], *operands)
    np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("form", "selector"),
    [
        ("m16n8k16.f32.f16.f16.f32", 3),
        ("m16n8k32.f32.bf16.bf16.f32", 1),
        ("m16n8k8.f32.tf32.tf32.f32", 2),
        ("m16n8k16.f32.tf32.tf32.f32", 0),
        ("m16n8k32.s32.s8.u8.s32", 1),
        ("m16n8k64.s32.s8.s8.s32", 0),
        ("m16n8k64.f32.e5m2.e4m3.f32", 0),
        ("m16n8k64.s32.u4.s4.s32", 1),
        ("m16n8k128.s32.s4.s4.s32", 0),
    ],
)
def test_sparse_product(form, selector):
    m, n, k, d_type, a_type, b_type, c_type = decode(form)
    rng = np.random.default_rng(2)
    kept, b = random_matrix(rng, a_type, m, k // 2), random_matrix(rng, b_type, k, n)
    c = random_matrix(rng, c_type, m, n)
    a, nibbles = sparsified(rng, kept, a_type)
    metadata = sparse_metadata(rng, nibbles, a_type, selector)
    operands = a_fragment(kept, a_type), b_fragment(b, b_type), c_fragment(c, c_type)
    instruction = mnemonic(form, "mma.sp::ordered_metadata" if selector else "mma.sp")
    result = execute(instruction, 4, *operands, metadata, tail=f", {selector}")
    np.testing.assert_array_equal(result, c_fragment(a @ b + c, d_type))


@pytest.mark.parametrize("options", ["", ".satfinite"])
def test_integer_sums_wrap_or_saturate(options):
    a, b = np.full((8, 16), 100), np.tile([100, -100], (16, 4))
    c = np.tile([2**31 - 5, -(2**31) + 5, 7, 7], (8, 2))
    exact = a @ b + c
    operands = a_fragment(a, "s8"), b_fragment(b, "s8"), c_fragment(c, "s32")
    result = execute(mnemonic("m8n8k16.s32.s8.s8.s32", options=options), 2, *operands)
    expected = exact.clip(-(2**31), 2**31 - 1) if options else exact
    np.testing.assert_array_equal(result, c_fragment(expected, "s32"))


def test_tf32_ignores_the_low_bits_of_its_factors():
    a, b, c = np.full((16, 4), 1 + 2**-10 + 2**-12), np.ones((4, 8)), np.full((16, 8), 2**-20)
    operands = a_fragment(a, "tf32"), b_fragment(b, "tf32"), c_fragment(c, "f32")
    result = execute(mnemonic("m16n8k4.f32.tf32.tf32.f32"), 4, *operands)
    np.testing.assert_array_equal(result, c_fragment(c + 4 + 2**-8, "f32"))


def test_doubles_round_as_told():
    a, b = np.random.default_rng(3).random((2, 8, 4))
    operands = a_fragment(a, "f64"), b_fragment(b.T, "f64"), c_fragment(np.zeros((8, 8)), "f64")
    down, up = (
        execute(mnemonic(f"m8n8k4.f64.f64.f64.f64.{mode}"), 2, *operands).view("f8").reshape(8, 8)
        for mode in ("rm", "rp")
    )
    exactly = np.vectorize(Fraction, otypes=[object])
    exact = exactly(a) @ exactly(b.T)
    assert (exactly(down) < exact).all()
    assert (exact < exactly(up)).all()
    np.testing.assert_allclose(down, up, rtol=1e-14)


@pytest.mark.parametrize(("count", "transposed"), [(1, False), (2, True), (4, False), (4, True)])
def test_ldmatrix(build, count, transposed):
    numbers = ", ".join(f"%{n}" for n in range(count))
    outputs = ", ".join(f'"=r"(out[threadIdx.x * {count} + {n}])' for n in range(count))
    kernel = build(f"""
    __global__ void f(const short* in, const int* rows, unsigned* out) {{
      __shared__ __align__(16) short tile[41][8];
      for (int i = threadIdx.x; i < 41 * 8; i += 32) tile[i / 8][i % 8] = in[i];
      __syncwarp();
      unsigned row = __cvta_generic_to_shared(tile) + 16 * rows[threadIdx.x];
      asm volatile("ldmatrix.sync.aligned.m8n8.x{count}{".trans" * transposed}.shared.b16"
                   " {{{numbers}}}, [%{count} + 16];" : {outputs} : "r"(row));
    }}""")
    tile = np.arange(41 * 8, dtype=np.int16).reshape(41, 8)
    rows = np.random.default_rng(4).permutation(40)[:32].astype(np.int32)
    matrices = tile[rows + 1].reshape(4, 8, 8)[:count]
    if architecture() >= 80:  # Before that, an address must be valid even if it is not used.
        rows[8 * count :] = 10**6
    out = np.zeros((32, count), np.uint32)
    kernel(1, 32)(tile, rows, out)
    expected = matrices.transpose(0, 2, 1) if transposed else matrices
    np.testing.assert_array_equal(out.T, expected.reshape(count, 64).view("u4"))


@pytest.mark.parametrize(("count", "transposed"), [(1, True), (2, False), (4, True)])
def test_stmatrix(count, transposed):
    require_hopper()
    numbers = ", ".join(f"%{n + 1}" for n in range(count))
    inputs = ", ".join(f'"r"(in[{n} * 32 + threadIdx.x])' for n in range(count))
    source = f"""
    __global__ void f(const unsigned* in, const int* rows, short* out) {{
      __shared__ __align__(16) short tile[41][8];
      for (int i = threadIdx.x; i < 41 * 8; i += 32) tile[i / 8][i % 8] = -1;
      __syncwarp();
      unsigned row = __cvta_generic_to_shared(tile) + 16 * rows[threadIdx.x];
      asm volatile("stmatrix.sync.aligned.m8n8.x{count}{".trans" * transposed}.shared.b16"
                   " [%0 + 16], {{{numbers}}};" :: "r"(row), {inputs} : "memory");
      __syncwarp();
      for (int i = threadIdx.x; i < 41 * 8; i += 32) out[i] = tile[i / 8][i % 8];
    }}"""
    matrices = np.arange(count * 64, dtype=np.int16).reshape(count, 8, 8)
    rows = np.random.default_rng(4).permutation(40)[:32].astype(np.int32)
    rows[8 * count :] = 10**6
    out, expected = np.zeros((41, 8), np.int16), np.full((41, 8), -1)
    expected[rows[: 8 * count] + 1] = np.vstack([m.T if transposed else m for m in matrices])
    cu.buildkernel(source, options=HOPPER)(1, 32)(matrices.view("u4"), rows, out)
    np.testing.assert_array_equal(out, expected)


def test_movmatrix_under_a_guard():
    kernel = cu.buildkernel("""
    __global__ void f(unsigned* pairs) {
      asm("{ .reg .pred p; setp.ge.u32 p, %1, 32;"
          "@p movmatrix.sync.aligned.m8n8.trans.b16 %0, %0; }"
          : "+r"(pairs[threadIdx.x]) : "r"(threadIdx.x));
    }""")
    first, second = matrices = np.arange(128, dtype=np.uint16).reshape(2, 8, 8)
    result = matrices.copy()
    kernel(1, 64)(result.view("u4"))
    np.testing.assert_array_equal(result, [first, second.T])


@pytest.mark.cpu_only
def test_lanes_that_spin_are_waited_for():
    kernel = cu.buildkernel("""
    __global__ void f(unsigned* pairs, int* turn) {
      if (threadIdx.x >= 32) { atomicExch(turn, 1); return; }
      if (threadIdx.x % 2) while (!atomicAdd(turn, 0)) {}
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pairs[threadIdx.x]));
    }""")
    matrix = np.arange(64, dtype=np.uint16).reshape(8, 8)
    result = matrix.copy()
    kernel(1, 33)(result.view("u4"), cu.DeviceArray("int", 1))
    np.testing.assert_array_equal(result, matrix.T)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "instruction", ["matrix.b32", mnemonic("m16n8k8.f32.f16.f16.f32"), "movmatrix.m8n8.trans.b16"]
)
def test_malformed_instructions_are_refused(instruction):
    with pytest.raises(cu.CompileError, match=f"does not assemble.*'{instruction.split('.')[0]}'"):
        execute(instruction, 2, np.zeros((32, 2), "u4"))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("target", "instruction", "operands"),
    [
        (
            120,
            mnemonic("m16n8k32.kind::f8f6f4.f32.e4m3.e5m2.f32"),
            "{a,a,a,a},{a,a,a,a},{a,a},{a,a,a,a}",
        ),
        (120, "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8", "{a,b}, [a]"),
        (120, "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8", "[a], {a}"),
        (100, "tcgen05.fence::before_thread_sync", ""),
    ],
)
def test_forms_of_newer_targets_are_refused(target, instruction, operands):
    body = f".reg .b32 a, b; mov.b32 a, %tid.x; {instruction} {operands};"
    ptx = f".version 8.7\n.target sm_{target}a\n.address_size 64\n.entry k() {{ {body} }}"
    with pytest.raises(cu.UnsupportedError, match=re.escape(instruction)):
        cu.bindkernel(ptx.encode(), "k()")(1, 32)()
