"""`cu.check("all")` finds what a GPU would hide, and is silent on correct code."""

import numpy as np
import pytest

import grkernel as cu
from grkernel.devices.cpu.executor import stall

pytestmark = pytest.mark.parametrize("options", [(), ("-G",)], ids=["optimised", "debug"])


def run(body, options, grid=2, block=64):
    """The body's first line is line 4."""
    source = f"""__global__ void f(const int* in, int* out, int* flags) {{
      __shared__ int s[64];
      int t = threadIdx.x, i = blockIdx.x * blockDim.x + t;
      {body}
    }}"""
    out = np.zeros(256, np.int32)
    with cu.check("all"):
        kernel = cu.buildkernel(source, options=options)
        kernel(grid, block)(np.arange(256, dtype=np.int32), out, np.zeros(8, np.int32))
    return out


def finding(body, options, **launch):
    with pytest.raises(cu.KernelFault) as caught:
        run(body, options, **launch)
    return str(caught.value)


VOLATILE_TREE = """volatile int* v = s; v[t] = in[t]; __syncthreads();
    for (int d = 32; d; d /= 2) { if (t < 64 - d) { %s } %s }
    if (t == 0) out[i] = v[0];"""


def test_race_names_both_lines_and_both_threads(options):
    message = finding("s[t] = in[i];\nout[i] = s[63 - t];", options, grid=1)
    assert "data race on index " in message
    assert "the shared variable 's'" in message
    assert message.endswith("  5 | out[i] = s[63 - t];\n  4 | s[t] = in[i];\n    | ^^^^")
    writer, reader = (int(part.split(",")[0]) for part in message.split("thread (")[1:])
    assert writer + reader == 63


@pytest.mark.parametrize(
    "body",
    [
        "s[t] = 0; __syncthreads(); s[t] = t; out[i] = s[(t + 1) % 64];",
        "s[t] = t; __syncthreads(); out[i] = s[(t + 63) % 64]; s[t] = in[i];",
        "s[t] = t; __syncwarp(); out[i] = s[t ^ 32];",
        "s[t] = t; __threadfence_block(); out[i] = s[t ^ 32];",
        "s[t] = t; __syncthreads(); if (t % 2 == 0) s[t] += s[t + 1];"
        "if (t % 4 == 0) s[t] += s[t + 2]; out[i] = s[t];",
        "if (t == 0) s[0] = 0; atomicAdd(&s[0], 1); __syncthreads(); out[i] = s[0];",
        "s[t] = 0; __syncthreads(); atomicAdd(&s[t / 8], 1); out[i] = s[t];",
        "out[0] += in[i];",
        "if (!t) atomicAdd(flags, in[atomicAdd(flags + 1, 0)]);"
        + VOLATILE_TREE % ("v[t] += v[t + d];", ""),
        "if (!t) s[0] = 0; __syncthreads(); atomicMax(s, in[i]); if (!t) out[i] = s[0];",
        VOLATILE_TREE % ("v[t] += v[t + d];", ""),
        VOLATILE_TREE % ("if (v[t] < v[t + d]) v[t] = v[t + d];", ""),
        "int v = out[min(99, i)]; out[i + 128] = v / in[3]; if (i < 100) out[i] = in[i];",
        "out[0] = i;",
        "out[t] = i;",
        "out[in[i] / 2] = i;",
        "if (t == 0) out[0] += 1;",
        "out[i] = i; __syncthreads(); flags[0] = out[(i + 64) % 128] < 0;",
        "out[i + 1] = out[i] + 1;",
        "((char*)out)[i] = 1; flags[0] = out[i] < 0;",
        "if (i == 0) { out[0] = 1; atomicExch(flags, 1); }"
        "if (i == 64) { while (!atomicAdd(flags, 0)) {} out[1] = out[0]; }",
    ],
)
def test_race(body, options):
    assert "data race" in finding(body, options)


def test_race_through_two_parameters_that_are_one_array(options):
    source = (
        "__global__ void f(const int* in, int* out) { out[threadIdx.x] = in[threadIdx.x ^ 1]; }"
    )
    launcher, a = cu.buildkernel(source, options=options)(1, 8), cu.DeviceArray("int", 16)
    with cu.check("all"):
        launcher(a[:8], a[8:])
        with pytest.raises(cu.KernelFault, match="race"):
            launcher(a, a)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (t < 63) s[t] = t; __syncthreads(); out[i] = s[in[t]];", "written index 63 of"),
        ("if (i < 64) s[t] = t; __syncthreads(); out[i] = s[in[t]];", "in block (1, 0, 0)"),
        ("atomicAdd(&s[t % 8], 1); __syncthreads(); out[i] = s[t % 8];", "uninitialised"),
        ("if (t < 40) __syncthreads();\nout[i] = 1;", "divergent barrier at line 4"),
        ("for (int k = 0; k < in[t] % 3; k++) __syncthreads();\nout[i] = 1;", "goes past it"),
        (
            "if (t < 32) { out[i] = 1; __syncthreads(); out[i + 128] = in[3]; }\n"
            "else { atomicAdd(flags, 1); __syncthreads(); atomicAdd(flags + 1, 1); }",
            "waits at another barrier",
        ),
        ("int v = in[i]; if (t < 16) v += __shfl_down_sync(~0u, v, 8); out[i] = v;", "0xffff0000"),
        ("out[i] = __ballot_sync(0xffff, in[i]);", "does not name the calling lane, 16"),
        ("if (t % 2) __syncwarp(); __syncthreads(); out[i] = 1;", "wrong warp mask"),
        ("while (atomicCAS(flags, 0, 1)) {} out[0]++;", "deadlock at line 4"),
        ("int n = 0; while (!*(volatile int*)flags) n++; out[i] = n;", "deadlock at line 4"),
        ('asm volatile("bar.sync 1, 96;");', "deadlock at line 4"),
        ("if (t) while (!*(volatile int*)flags) {} __syncthreads(); flags[0] = 1;", "deadlock"),
        ("s[t + 1] = 0; __syncthreads(); out[i] = s[in[t] | 1];", "out-of-bounds"),
    ],
)
def test_other_mistake(body, expected, options):
    assert expected in finding(body, options)


@pytest.mark.parametrize("count", ["atomicAdd(out, 1)", "atomicInc((unsigned*)out, ~0u)"])
@pytest.mark.parametrize("stop", ["atomicOr(flags, 0)", "((volatile int*)flags)[in[t] % 8]"])
def test_counting_with_atomics_is_no_deadlock(count, stop, options, monkeypatch):
    monkeypatch.setattr(stall, "_DEADLOCK_SECONDS", 0)
    assert run(f"while ({count} < 400000 && !{stop}) {{}}", options, grid=1)[0] == 400000 + 64


@pytest.mark.parametrize("step", ["if (late) break", "if (late) *stop = 1", "atomicOr(s, late)"])
def test_a_wait_that_the_clock_ends_is_no_deadlock(step, options, monkeypatch):
    monkeypatch.setattr(stall, "_DEADLOCK_SECONDS", 0)
    body = f"""volatile int* stop = s; s[t] = 0; __syncthreads();
        for (long end = clock64() + 100000000; !*stop;) {{ bool late = clock64() > end; {step}; }}
        out[i] = 1;"""
    assert run(body, options, grid=1)[0] == 1


def test_counting_with_stores_is_no_deadlock(options, monkeypatch):
    monkeypatch.setattr(stall, "_DEADLOCK_SECONDS", 0)
    body = """volatile int *count = out, *stop = flags;
        if (!t) while (!*stop) { int next = *count + 1; *count = next; *stop = next == 400000; }"""
    assert run(body, options, grid=1)[0] == 400000


LOCKED = """
    while (atomicCAS(flags, 0, 1)) {}
    __threadfence();
    out[0]++;
    __threadfence();
    %s;"""
LAST_BLOCK_SUMS = """
    out[i + 1] = 1;
    __threadfence();
    __syncthreads();
    if (t == 0) s[0] = atomicInc((unsigned*)flags, 99) == gridDim.x - 1;
    __syncthreads();
    if (s[0] && t == 0) { for (int k = 1; k <= 128; k++) out[0] += out[k]; flags[0] = 0; }"""


@pytest.mark.parametrize(
    ("body", "first"),
    [
        ("s[t] = in[i]; __syncthreads(); out[i] = s[63 - t];", 63),
        ("s[t] = in[i]; __syncwarp(); out[i] = s[t ^ 31]; __syncwarp(); s[t] = 0;", 31),
        ("if (t >= 40) return; s[t] = t; __syncthreads(); out[i] = s[39 - t];", 39),
        ("if (t >= 40) { out[i] = 1; return; } s[t] = t; __syncthreads(); flags[0] = s[5];", 0),
        ("if (t > 39) { out[i] = 1; return; } s[t] = t; __syncthreads(); out[i] = s[39 - t];", 39),
        ("if (t > 39) { out[i] = 1; return; } out[i] = __shfl_sync(~0u, t, 5);", 5),
        (
            "__shared__ __align__(16) int w[4]; if (t < 3) w[t] = t; __syncthreads();"
            "if (t == 5) w[3] = 9; out[i] = w[0] + w[1] + w[2]; __syncthreads(); out[i] += w[3];",
            12,
        ),
        ("((char*)out)[i] = 1;", 0x01010101),
        ("if (in[i] % 7 == 0) out[0] = 5;", 5),
        ("atomicAdd(out, 1);", 128),
        ("if (out[0] < 500) atomicAdd(out, 1);", 128),
        ("if (in[i] > out[0]) atomicMax(out, in[i]);", 127),
        (
            "int old = *out, v; while ((v = atomicCAS(out, old, old + 2)) != old) old = v;",
            256,
        ),
        ("volatile int* v = s; v[t] = t; out[i] = v[t ^ 1];", 1),
        ("unsigned m = __ballot_sync(~0u, t < 9); if (t < 9) out[i] = __shfl_sync(m, t, 8);", 8),
        (
            "volatile int* v = s; v[t] = 1; __syncthreads();"
            "if (t < 32) for (int d = 32; d; d /= 2) v[t] += v[t + d]; if (!t) out[i] = v[0];",
            64,
        ),
        (
            "volatile int* v = s; v[t] = 0; __syncthreads();"
            "if (t >= 32) { v[t] = 7; v[t - 32] = 1; }"
            "else { while (!v[t]) {} out[i] = v[t + 32]; }",
            7,
        ),
        (
            'int v; asm volatile("ld.global.b32 %0, [%1];" : "=r"(v) : "l"(out + min(99, i)));'
            "if (i < 100 && in[i] >= 0) out[i] = v / in[3] + 2;",
            2,
        ),
        (
            "int v = out[min(99, i)], m = __shfl_xor_sync(~0u, in[i], 1);"
            "if (i < 100) out[i] = v + m;",
            1,
        ),
        (
            "__shared__ volatile int v[80]; v[t] = 1; if (t < 16) v[64 + t] = 0; __syncthreads();"
            "for (int d = 16; d; d /= 2) v[t] += v[t + d]; if (t % 32 == 0) out[i] = v[t];",
            32,
        ),
        ("float v = out[min(99, i)]; if (i < 100) out[i] = v / in[3] + 2;", 2),
        (LOCKED % "atomicExch(flags, 0)", 128),
        (LOCKED % "*flags = 0", 128),
        (LAST_BLOCK_SUMS, 128),
    ],
)
def test_correct_code_passes(body, first, options):
    assert run(body, options)[0] == first
