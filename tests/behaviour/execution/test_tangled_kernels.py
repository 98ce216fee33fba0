"""Kernels whose lanes can wait in dozens of places at once."""

import numpy as np
import pytest

import grkernel as cu

pytestmark = [pytest.mark.simulated_once, pytest.mark.usefixtures("each_check_level")]
THREADS, STAGES = 64, 24
T = np.arange(THREADS, dtype=np.uint32)


def run(stage, *arrays, before="", after=""):
    body = "\n".join(stage.replace("N", str(n)) for n in range(STAGES))
    kernel = cu.buildkernel(
        f"""__global__ void k(unsigned* values, unsigned* other) {{
          __shared__ unsigned s[{THREADS}];
          unsigned t = threadIdx.x, a = values[t];
          {before} {body} {after}
          values[t] = a;
        }}""",
        options="-w",
    )
    kernel(1, THREADS)(*arrays)


def test_an_interpreter_with_a_program_for_each_thread():
    programs = np.random.default_rng(0).integers(0, STAGES, (9, THREADS), np.uint32)
    values, expected = T * 1000, T * 1000
    for code in programs:
        expected = expected * (2 * code + 3) + expected // (T + code + 1)
    loop = f"for (int i = 0; i < {len(programs)}; i++) switch (other[i * {THREADS} + t]) {{"
    stage = "case N: a = a * (2 * N + 3) + a / (t + N + 1); other[i * 64 + t] = N * N; break;"
    squares = programs**2
    run(stage, values, programs, before=loop, after="}")
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(programs, squares)


def test_barriers_under_conditions_that_only_look_divergent():
    values, expected = T.copy(), T.copy()
    chosen = 0b1011_0111_0010_1110_1101_0011
    for n in range(STAGES):
        if chosen >> n & 1:
            expected = expected * 3 + np.roll(expected, -n)
    stage = """if (other[t] >> N & 1) {
      s[t] = a; __syncthreads(); a = a * 3 + s[(t + N) % 64]; __syncthreads(); }"""
    run(stage, values, np.full(THREADS, chosen, np.uint32))
    np.testing.assert_array_equal(values, expected)


def test_locks_that_some_threads_take():
    values = np.random.default_rng(1).integers(0, 2**STAGES, THREADS, np.uint32)
    expected = [T[values >> n & 1 == 1].sum() for n in range(STAGES)]
    totals = np.zeros(STAGES + 1, np.uint32)
    stage = """if (a >> N & 1) {
      while (atomicCAS(other, 0, 1)) {}
      __threadfence(); ((volatile unsigned*)other)[N + 1] += t; __threadfence();
      atomicExch(other, 0); }"""
    run(stage, values, totals)
    np.testing.assert_array_equal(totals[1:], expected)


def test_shuffles_that_meet_from_both_arms_of_branches():
    values, expected = T * 2654435761, T * 2654435761
    for n in range(STAGES // 3):
        odd = expected >> n & 1 == 1
        received = np.where(odd, expected, expected * 5)[T ^ 1]
        expected = np.where(odd, expected + received, expected ^ received)
    stage = f"""if (N < {STAGES // 3}) {{
      if (a >> N & 1) a += __shfl_xor_sync(~0u, a, 1);
      else {{ other[t] = a; a ^= __shfl_xor_sync(~0u, a * 5, 1); }} }}"""
    run(stage, values, T.copy())
    np.testing.assert_array_equal(values, expected)
