"""Each form of `wgmma`, on operands that NumPy lays out by the PTX ISA's canonical layouts."""

import re

import numpy as np
import pytest

import grkernel as cu
from tests.architectures import HOPPER, require_hopper
from tests.behaviour.execution.fragments import (
    FLOATS,
    a_fragment,
    bits_of,
    c_fragment,
    random_matrix,
    registers,
    sparse_metadata,
    sparsified,
)

pytestmark = pytest.mark.not_simulated

SHARED_BYTES = 48 * 1024
B_START = 16 * 1024
SWIZZLE_CODES = {16: 0, 128: 1, 64: 2, 32: 3}  # by the bytes in a row


def place(memory, start, matrix, type, swizzle, is_transposed):
    """Write a matrix whose columns go along K, and return its descriptor."""
    if type == "b1":
        matrix, type = np.packbits(matrix.astype("u1"), axis=1, bitorder="little"), "u8"
    elements = np.ascontiguousarray(matrix.astype(FLOATS.get(type, "u1")))
    size = elements.itemsize
    t, (mn, k) = 16 // size, np.indices(matrix.shape)
    if not is_transposed:
        leading, stride = (128, 640) if swizzle == 16 else (16, 8 * swizzle)
        offsets = mn % 8 * swizzle + mn // 8 * stride + k % t * size + k // t * leading
    else:
        across, along, wide = 40 * swizzle, 8 * swizzle, swizzle // size
        offsets = mn % wide * size + mn // wide * across + k % 8 * swizzle + k // 8 * along
        leading, stride = (along, across) if swizzle == 16 else (across, along)
    offsets ^= (offsets >> 7) % (swizzle // 16) << 4
    memory[start + offsets[..., None] + np.arange(size)] = elements[..., None].view("u1")
    fields = (
        start >> 4,
        leading >> 4,
        stride >> 4,
        (start >> 7 & 7) * 2 + (SWIZZLE_CODES[swizzle] << 14),
    )
    return sum(field << 16 * position for position, field in enumerate(fields))


def by_warp(fragment, matrix, type):
    return np.concatenate([fragment(rows, type) for rows in np.split(matrix, 4)])


def d_fragment(rows, type):
    return np.hstack([c_fragment(tile, type) for tile in np.split(rows, rows.shape[1] // 8, 1)])


def execute(instruction, tail, memory, d, a, b, metadata=0, accumulates=1, options=()):
    """`a` is a descriptor, or has a row of registers for each thread, as `d` has."""
    require_hopper()
    count, in_registers = d.shape[1], not isinstance(a, int)
    names = [f"%{n}" for n in range(count + 8)]
    first = "{" + ", ".join(names[-4:]) + "}" if in_registers else f"%{count}"
    rest = tail.replace("metadata", f"%{count + 2}")
    source = f"""
    __global__ void f(const uint4* memory, unsigned* all, const uint4* more,
                      const unsigned* metadata, size_t a, size_t b, int accumulates) {{
      extern __shared__ __align__(1024) uint4 shared[];
      unsigned d[{count}], t = threadIdx.x, start = __cvta_generic_to_shared(shared) >> 4;
      #pragma unroll 1
      for (int i = t; i < {SHARED_BYTES // 16}; i += 128) shared[i] = memory[i];
      for (int i = 0; i < {count}; i++) d[i] = all[i * 128 + t];
      uint4 r = more[t];
      asm volatile("fence.proxy.async;" ::: "memory");
      __syncthreads();
      asm volatile("{{ .reg .pred p; setp.ne.b32 p, %{count + 3}, 0; wgmma.fence.sync.aligned;"
                   "{instruction} {{{", ".join(names[:count])}}}, {first}, %{count + 1}, {rest};"
                   "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; }}"
                   : {", ".join(f'"+r"(d[{n}])' for n in range(count))}
                   : "l"(a + start), "l"(b + start), "r"(metadata[t]), "r"(accumulates),
                     "r"(r.x), "r"(r.y), "r"(r.z), "r"(r.w) : "memory");
      for (int i = 0; i < {count}; i++) all[i * 128 + t] = d[i];
    }}"""
    result, more = np.ascontiguousarray(d.T), np.zeros((128, 4), "u4")
    more[:] = a if in_registers else 0
    arrays = cu.array(memory.view("u4")), result, cu.array(more), np.zeros(128, "u4") + metadata
    kernel = cu.buildkernel(source, options=[HOPPER, *options])
    kernel(1, 128, SHARED_BYTES)(*arrays, 0 if in_registers else a, b, accumulates)
    return result.T


def check(form, a_layout, b_layout, scales=(1, 1), selector=None, b_start=B_START, **options):
    """A layout is "registers", or the major dimension and the swizzle's bytes, 16 for none."""
    words = form.replace(".satfinite", "").split(".")
    (m, n, k), (d_type, a_type, b_type) = map(int, re.findall(r"\d+", words[0])), words[1:4]
    rng, is_sparse = np.random.default_rng(n), selector is not None
    stored, b = random_matrix(rng, a_type, m, k >> is_sparse), random_matrix(rng, b_type, n, k)
    c = random_matrix(rng, d_type, m, n) + ("satfinite" in form) * (2**31 - 8)
    a, tail = stored, ["p"]
    if is_sparse:
        a, nibbles = sparsified(rng, stored, a_type)
        metadata = [sparse_metadata(rng, rows, a_type, selector) for rows in np.split(nibbles, 4)]
        options["metadata"], tail = np.concatenate(metadata), ["metadata", selector, "p"]
    tail += scales * (d_type != "s32")
    memory, operands = rng.integers(0, 256, SHARED_BYTES, "u1"), []
    for start, matrix, type, layout in (
        (0, stored, a_type, a_layout),
        (b_start, b, b_type, b_layout),
    ):
        if layout == "registers":
            operands.append(by_warp(a_fragment, matrix, type))
        else:
            major, swizzle = layout.split()
            operands.append(place(memory, start, matrix, type, int(swizzle), major == "MN"))
            tail += [int(major == "MN")] * (bits_of(type) == 16)
    instruction = f"wgmma.mma_async{'.sp' * is_sparse}.sync.aligned.{form}"
    d = by_warp(d_fragment, c, d_type)
    result = execute(instruction, ", ".join(map(str, tail)), memory, d, *operands, **options)
    expected = np.prod(scales) * a @ b.T + c * options.get("accumulates", 1)
    expected = by_warp(d_fragment, expected.clip(max=2**31 - 1), d_type)
    view = FLOATS.get(d_type, "i4")  # A zero may have either sign.
    np.testing.assert_array_equal(result.copy().view(view), expected.view(view))


@pytest.mark.parametrize(
    ("form", "a_layout", "b_layout"),
    [
        ("m64n24k16.f16.f16.f16", "K 16", "MN 32"),
        ("m64n8k8.f32.tf32.tf32", "registers", "K 32"),
        ("m64n16k32.f32.e4m3.e5m2", "K 128", "K 64"),
        ("m64n8k32.satfinite.s32.u8.s8", "registers", "K 16"),
        ("m64n8k256.s32.b1.b1.and.popc", "K 32", "K 128"),
        pytest.param("m64n256k16.f32.bf16.bf16", "registers", "MN 128", marks=pytest.mark.long),
        pytest.param("m64n40k32.f16.e5m2.e4m3", "registers", "K 128", marks=pytest.mark.long),
        pytest.param("m64n48k256.s32.b1.b1.and.popc", "registers", "K 64", marks=pytest.mark.long),
    ],
)
def test_dense_product(form, a_layout, b_layout):
    check(form, a_layout, b_layout)


@pytest.mark.parametrize("swizzle", SWIZZLE_CODES)
def test_swizzles(swizzle):
    check("m64n16k16.f32.bf16.bf16", f"MN {swizzle}", f"K {swizzle}", scales=(-1, 1))


def test_a_pattern_that_starts_off_its_boundary_has_a_base_offset():
    check("m64n16k16.f32.bf16.bf16", "MN 64", "K 128", scales=(-1, 1), b_start=B_START + 384)


def test_without_scale_d_the_accumulator_is_ignored():
    check("m64n16k16.f32.bf16.bf16", "MN 64", "K 128", scales=(-1, 1), accumulates=0)


@pytest.mark.parametrize(
    ("form", "a_layout", "b_layout", "selector"),
    [
        ("m64n8k32.f32.f16.f16", "registers", "MN 64", 1),
        pytest.param("m64n16k32.f32.bf16.bf16", "MN 32", "K 16", 0, marks=pytest.mark.long),
        pytest.param("m64n8k16.f32.tf32.tf32", "K 32", "K 128", 1, marks=pytest.mark.long),
        pytest.param("m64n8k64.f16.e4m3.e4m3", "registers", "K 64", 0, marks=pytest.mark.long),
        ("m64n8k64.s32.s8.u8", "K 64", "K 128", 0),
    ],
)
def test_sparse_product(form, a_layout, b_layout, selector):
    check(form, a_layout, b_layout, selector=selector)


@pytest.mark.long
@pytest.mark.parametrize("type", ["e4m3", "e5m2"])
def test_every_finite_fp8_number(type):
    numbers = np.arange(256, dtype="u1").view(FLOATS[type]).astype("f4")
    a, b = np.zeros((64, 32)), np.eye(8, 32)
    a[:32, :8] = np.where(np.isfinite(numbers), numbers, 0).reshape(32, 8)
    memory, d = np.zeros(SHARED_BYTES, "u1"), registers(np.zeros((128, 4)), "f32")
    operands = by_warp(a_fragment, a, type), place(memory, B_START, b, type, 32, False)
    form = f"wgmma.mma_async.sync.aligned.m64n8k32.f32.{type}.{type}"
    result = execute(form, "p, 1, 1", memory, d, *operands).copy()
    np.testing.assert_array_equal(
        result.view("f4"), by_warp(d_fragment, a[:, :8], "f32").view("f4")
    )
