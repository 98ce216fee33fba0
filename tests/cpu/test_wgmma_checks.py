"""Misuse of `wgmma` is a fault with a line, and the right ways to use it are silent."""

import numpy as np
import pytest

import grkernel as cu
from tests.architectures import HOPPER
from tests.behaviour.execution.test_wgmma import check
from tests.cpu import processors

PRELUDE = r"""
#define FENCE asm volatile("wgmma.fence.sync.aligned;" ::: "memory")
#define COMMIT asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory")
#define WAIT(n) asm volatile("wgmma.wait_group.sync.aligned " #n ";" ::: "memory")
#define PRODUCT "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%0, %1, %2, %3}, "
#define SUMS(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define SS(d, a, b, adds) asm volatile \
 (PRODUCT "%4, %5, " #adds ", 1, 1;" : SUMS(d) : "l"(a), "l"(b))
#define RS(d, a, b) asm volatile \
 (PRODUCT "{%4, %4, %4, %4}, %5, 1, 1, 1;" : SUMS(d) : "r"(a), "l"(b))
#define MMA(d) SS(d, A, B, 1)
#define STORE(d) for (int i = 0; i < 4; i++) out[4 * t + i] += d[i]
#define PUBLISH asm volatile("fence.proxy.async;" ::: "memory")
#define ARRIVE(bar) asm volatile("mbarrier.arrive.b64 _, [%0];" :: "l"(&bar) : "memory")

__device__ size_t describe(void* tile) {
  return __cvta_generic_to_shared(tile) >> 4 | 8 << 16 | 16ull << 32;
}
__device__ void await(size_t* bar, int parity) {
  for (int done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.b64 p, [%1], %2;"
                 "selp.b32 %0, 1, 0, p; }" : "=r"(done) : "l"(bar), "r"(parity) : "memory");
}
__global__ void k(float* out, int n) {
  __shared__ __align__(128) float a[64 * 8], b[8 * 8];
  __shared__ size_t full, empty;
  int t = threadIdx.x;
  for (int i = t; i < 64 * 8; i += blockDim.x) a[i] = 1;
  if (t < 64) b[t] = 1;
  if (t == 0)
    asm volatile("mbarrier.init.b64 [%0], 32; mbarrier.init.b64 [%1], 1;"
                 :: "l"(&full), "l"(&empty));
  PUBLISH;
  __syncthreads();
  size_t A = describe(a), B = describe(b);
  float d[4] = {}, e[4] = {};
"""
# One warp fills B with 1, 2 and 3 in turn, and one thread tells it when the last is used up.
PIPELINE = """
  for (int j = 0; j < n; j++) {
    if (t / 32 == PRODUCER) {
      await(&empty, j & 1 ^ 1);
      b[t % 32] = b[t % 32 + 32] = j + 1;
      PUBLISH; ARRIVE(full);
    } else if (t / 128 != PRODUCER / 4) {
      await(&full, j & 1);
      FENCE; MMA(d); COMMIT;  // here
      RELEASE;
    }
  }
  if (t / 128 == PRODUCER / 4) return;
  t %= 128; STORE(d);
"""
SIGNAL = "if (t % 128 == 0) ARRIVE(empty)"


def pipeline(producer, release):
    return PIPELINE.replace("PRODUCER", str(producer)).replace("RELEASE", release)


def build(body, *options):
    return cu.buildkernel(f"{PRELUDE}{body}\n}}", options=[HOPPER, "-w", *options])


def run(body, *options, threads=128):
    out = np.zeros(512, "f4")
    build(body, *options)(1, 256 if "await" in body else threads)(out, 3)
    return out


CORRECT = {
    "in flight across iterations": (
        "for (int j = 0; j < n; j++) { FENCE; MMA(d); COMMIT; WAIT(1); } WAIT(0); STORE(d);",
        24,
    ),
    "an older group is used": (
        "FENCE; MMA(d); COMMIT; MMA(e); MMA(e); COMMIT; WAIT(1); STORE(d); WAIT(0); STORE(e);",
        24,
    ),
    "accumulators swap while in flight": (
        """FENCE; MMA(e); COMMIT;
        #pragma unroll 1
        for (int j = 0; j < n; j++) {
          FENCE; SS(d, A, B, 0); COMMIT; WAIT(1); STORE(e);
          for (int i = 0; i < 4; i++) e[i] = d[i];
        }
        WAIT(0); STORE(e);""",
        32,
    ),
    "no value without scale-d": (
        "float f[4]; FENCE; SS(f, A, B, 0); MMA(f); COMMIT; WAIT(0); STORE(f);",
        16,
    ),
    "rescaled between products": (
        """for (int j = 0; j < n; j++) {
          if (t % 2) for (int i = 0; i < 4; i++) d[i] *= out[4 * t];
          FENCE; RS(d, __float_as_int(j), B); COMMIT; WAIT(0);
        }
        STORE(d);""",
        np.tile(np.repeat([24, 16], 4), 64),
    ),
    "refilled after the wait": (
        """for (int j = 0; j < n; j++) {
          FENCE; MMA(d); COMMIT; WAIT(0);
          if (t < 64) b[t] = j + 2;
          PUBLISH; __syncthreads();
        }
        STORE(d);""",
        48,
    ),
    "written before an earlier product ended": (
        """__shared__ __align__(128) float c[64];
        if (t >= 64) c[t - 64] = 2;
        PUBLISH; FENCE; MMA(d); COMMIT; WAIT(0);
        SS(d, A, describe(c), 1); COMMIT; WAIT(0); STORE(d);""",
        24,
    ),
    "a descriptor from a generic address": (
        "A = A >> 14 << 14 | (size_t(a) & 0x3FFFF) >> 4; FENCE; MMA(d); COMMIT; WAIT(0); STORE(d);",
        8,
    ),
    "one thread releases a stage": (pipeline(4, f"WAIT(0); {SIGNAL}"), 48),
    "more products than the log holds": (
        "FENCE; for (int j = 0; j < 100 * n; j++) MMA(d); COMMIT; WAIT(0); STORE(d);",
        2400,
    ),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CORRECT)
@pytest.mark.parametrize(
    ("level", "options"),
    [
        ("bounds", []),
        pytest.param("all", [], marks=pytest.mark.long),
        pytest.param("all", ["-G"], marks=pytest.mark.long),
        pytest.param("off", [], marks=pytest.mark.long),
    ],
)
def test_correct_use_is_silent(name, level, options):
    body, expected = CORRECT[name]
    with cu.check(level):
        np.testing.assert_array_equal(run(body, *options), expected)


FAULTY = {
    "read before the wait": (
        "FENCE; MMA(d); COMMIT;\n STORE(d); // here\n WAIT(0);",
        "read of the accumulator.*no wgmma.wait_group",
    ),
    "the wait leaves it in flight": (
        "FENCE; MMA(d); COMMIT; MMA(e); COMMIT; WAIT(1); STORE(d);\n STORE(e); // here",
        "read of the accumulator.*no wgmma.wait_group",
    ),
    "no commit": ("FENCE; MMA(d); WAIT(0);\n STORE(d); // here", "commit_group must come first"),
    "A is rewritten": (
        """#pragma unroll 1
        for (int j = 0; j < n; j++) {
          int word = __float_as_int(out[t + j]); // here
          FENCE; RS(d, word, B); COMMIT; WAIT(1);
        }
        WAIT(0); STORE(d);""",
        "write to a register of a wgmma in flight",
    ),
    "no fence": ("MMA(d); // here\n COMMIT; WAIT(0); STORE(d);", "without a fence.*first product"),
    "no second fence": (
        "FENCE; MMA(d); COMMIT; WAIT(0); d[1] *= n;\n MMA(d); // here\n COMMIT; WAIT(0); STORE(d);",
        "without a fence.*was changed",
    ),
    "never cleared": (
        "float f[4]; FENCE;\n MMA(f); // here\n COMMIT; WAIT(0); STORE(f);",
        "accumulator that has no value",
    ),
    "a warp has left": (
        "if (t >= 96) return; FENCE;\n MMA(d); // here\n COMMIT; WAIT(0); STORE(d);",
        "part of a warpgroup.*warp 3",
    ),
    "a warp skips the product": (
        "FENCE;\n if (t / 32 != 1) MMA(d); // here\n COMMIT; WAIT(0); STORE(d);",
        "part of a warpgroup.*warp 1",
    ),
    "warps are at a barrier": (
        "if (t < 32) { FENCE;\n MMA(d); // here\n COMMIT; WAIT(0); } __syncthreads(); STORE(d);",
        "part of a warpgroup.*warp 1",
    ),
    "part of a warp": (
        "FENCE;\n if (t % 2) MMA(d); // here\n COMMIT; WAIT(0); STORE(d);",
        "wgmma in part of a warp:?",
    ),
    "descriptors differ": (
        "FENCE;\n SS(d, A + t / 32, B, 1); // here\n COMMIT; WAIT(0); STORE(d);",
        "different descriptors of A",
    ),
    "past its array": (
        "FENCE;\n SS(d, A + 8, B, 1); // here\n COMMIT; WAIT(0); STORE(d);",
        "out-of-bounds read by wgmma.*descriptor of A",
    ),
    "past shared memory": (
        "FENCE;\n SS(d, A, B + 4000, 1); // here\n COMMIT; WAIT(0); STORE(d);",
        "out-of-bounds read by wgmma.*descriptor of B",
    ),
    "overwritten": (
        "FENCE;\n MMA(d); // here\n COMMIT; __syncthreads(); a[t] = 2; WAIT(0); STORE(d);",
        "operand A of a wgmma in flight was overwritten",
    ),
    **{
        f"released early to warp {warp}": (
            pipeline(warp, f"{SIGNAL}; WAIT(0)"),
            "operand B of a wgmma in flight was overwritten",
        )
        for warp in (0, 4)
    },
}


@pytest.mark.filterwarnings("ignore:.*race")
@pytest.mark.parametrize("name", FAULTY)
def test_misuse_is_a_fault_with_its_line(name):
    body, message = FAULTY[name]
    with pytest.raises(cu.KernelFault, match=message) as caught:
        run(body)
    assert "// here" in (PRELUDE + body).splitlines()[caught.value.line - 1]


SIMPLE = "FENCE; MMA(d); COMMIT; WAIT(0);\n STORE(d);"


def test_a_thread_block_must_have_whole_warpgroups():
    with pytest.raises(cu.KernelFault, match=r"part of a warpgroup.*only 2 here"):
        run(SIMPLE, threads=64)


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("if (t == 0) b[0] = 2; PUBLISH;", "race"),
        ("FENCE; MMA(e); COMMIT; WAIT(0); if (t == 0) b[0] = e[0]; PUBLISH;", "race"),
        ("__shared__ __align__(128) float c[64]; B = describe(c);", "uninitialised shared memory"),
    ],
)
def test_all_checks_see_the_shared_operands(before, message):
    with cu.check("all"), pytest.raises(cu.KernelFault, match=message):
        run(before + SIMPLE)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["AVX", "AVX2"])
def test_on_other_processors(kind):
    if not processors.can_run(kind):
        pytest.skip(f"this processor has no {kind}")
    body, expected = CORRECT["rescaled between products"]
    with processors.written_for(kind):
        np.testing.assert_array_equal(run(body, f"-D{kind}"), expected)
        check("m64n16k32.f16.e4m3.e5m2", "K 128", "K 64", options=[f"-D{kind}"])


def test_analyze_counts_the_flops_and_no_shared_loads():
    totals = cu.analyze(build(SIMPLE)(1, 128), np.zeros(512, "f4"), 3).totals
    assert totals["flops"] == 2 * 64 * 8 * 8 + 512
    assert totals["shared_load_requests"] == 0


@pytest.mark.long
def test_debug_shows_the_accumulators():
    steps = cu.debug(build(SIMPLE)(1, 128), np.zeros(512, "f4"), 3, block=0, thread=70)
    assert list(steps[-1].variables["d"]) == [8] * 4
