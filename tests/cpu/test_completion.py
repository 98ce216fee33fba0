"""Mistakes with bulk copies and clusters are findings with a line, at the default level."""

from contextlib import nullcontext

import numpy as np
import pytest

import grkernel as cu
from tests.hopper import module_of

# Each kernel has a switch for each mistake, so that one translation serves them all.
SOURCE = """
__global__ void relay(const int* in, int* out, char bug) {
  __shared__ alignas(16) int tile[2][64];
  __shared__ Barrier full;
  int t = threadIdx.x;
  if (t == 0 && bug != 'i') INIT(&full, bug == 'c' ? 2 : 1);
  __syncthreads();
  for (int step = 0; step < 2; step++) {
    if (t == 0 || bug == 'a') {
      EXPECT(&full, bug == '+' ? 1024 : bug == '-' ? 128 : bug == 'h' ? 256 : 512);  // i a
      LOAD(tile[0], in, bug == 's' ? 250 : 256, &full);  // s
      LOAD(tile[1] + 4 * (bug == 'o'), in + 64 + 4 * (bug == 'g'), 256, &full);  // o g
    }
    if (bug != 'n' && (t == 0 || bug != '1')) WAIT(&full, bug == 'p' ? 0 : step);  // + - c p
    int sum = tile[0][t];  // n 1
    PTX("", ); sum += tile[1][t];  // h
    tile[0][t] = sum;
    if (bug != 'f') FENCE();
    __syncthreads();
    if (t == 0) STORE(out, tile[0], 256);  // f
    if (bug != 'm') COMMIT();
    if (bug == 'w') DRAIN(1); else DRAIN(0);
    if (bug != 'b') __syncthreads();
    if (t == 40) tile[0][t] = 0;  // m w b
    __syncthreads();
  }
}
__global__ void __cluster_dims__(2) peek(int* out, char bug) {
  __shared__ int own;
  if (RANK == 0 && bug == 's') *out = *REMOTE(&own, 1);  // s
  own = 7;
  if (bug == '2') PTX("barrier.cluster.arrive;", );
  if (bug != 'w') PTX("barrier.cluster.arrive;", );  // 2
  PTX("barrier.cluster.wait;", );  // w
  if (RANK == (bug == 'x')) *out = *REMOTE(&own, bug == 'r' ? 2 : 1 - RANK);  // x m r
  if (bug != 'x' && bug != 'm') CLUSTER_SYNC();
}
__global__ void __cluster_dims__(2) swap(int* out, char bug) {
  __shared__ alignas(16) volatile int slots[2];
  __shared__ Barrier full;
  INIT(&full, 1);
  EXPECT(&full, 4);
  CLUSTER_SYNC();
  PTX("st.async" SIGNAL ".u32 [%0], 5, [%1];",
      "l"(REMOTE((int*)slots + RANK, 1 - RANK)), "l"(REMOTE(&full, 1 - RANK)));
  slots[RANK] = 1;
  if (bug != 'n') WAIT(&full, 0);
  out[RANK] = slots[0] + slots[1];  // n
  CLUSTER_SYNC();
}
__global__ void box(Map map, int x, int y, int offset, char bug) {
  __shared__ alignas(128) int tile[64];
  __shared__ Barrier full;
  SET_UP(&full, 1);
  EXPECT(&full, 128);
  LOAD_2D(tile + offset, map, x, y, &full);  // x o t k z
  WAIT(&full, 0);
  STORE_2D(map, x, y, tile);  // y
  COMMIT();
  DRAIN(0);
}
__global__ void stage(const int* in, int* out, char bug) {
  __shared__ alignas(16) int tile[32];
  __shared__ Barrier full, empty;
  int t = threadIdx.x;
  SET_UP(&full, 1); SET_UP(&empty, 32);
  for (int step = 0; step < 2; step++) {
    if (t == 32) {
      if (step) WAIT(&empty, 0);
      EXPECT(&full, 128);
      LOAD(tile, in + 32 * step, 128, &full);  // e n p
    } else if (t < 32) {
      if (bug != 'n') WAIT(&full, step ^ (bug == 'p'));
      if (bug == 'e') ARRIVE(&empty);
      out[32 * step + t] = tile[t];
      if (bug != 'e') ARRIVE(&empty);
      if (bug == 'n' || bug == 'p') return;
    }
  }
}
__global__ void overtake(const int* in) {
  __shared__ alignas(16) int tile[4];
  __shared__ Barrier full;
  SET_UP(&full, 1);
  for (int step = 0; step < 2; step++) {
    if (threadIdx.x == 32) { EXPECT(&full, 16); LOAD(tile, in, 16, &full); }
    WAIT(&full, step);  // o
  }
}
__global__ void rally(int* out) {
  __shared__ Barrier turn;
  __shared__ volatile int stop;
  stop = 0;
  SET_UP(&turn, 64);
  for (long end = clock64() + 100000000;;) {
    if (threadIdx.x == 0 && clock64() > end) stop = 1;
    ARRIVE(&turn); WAIT(&turn, 0);
    int stops = stop;
    ARRIVE(&turn); WAIT(&turn, 1);
    if (stops) break;
  }
  *out = 1;
}
__global__ void __cluster_dims__(2) hand_over(int* out, char bug) {
  __shared__ alignas(16) int tile[32];
  CLUSTER_SYNC();
  if (RANK == 0) { REMOTE(tile, 1)[threadIdx.x] = 7; if (bug != 'f') FENCE(); }
  CLUSTER_SYNC();
  if (RANK == 1 && threadIdx.x == 0) { STORE(out, tile, 128); COMMIT(); DRAIN(0); }  // f
}
__global__ void __cluster_dims__(2) racy(int* out) {
  __shared__ int own;
  CLUSTER_SYNC();
  own = RANK;
  out[RANK] = *REMOTE(&own, 1 - RANK);
  CLUSTER_SYNC();
}
__global__ void copied(CUtensorMap_st map, char bug) {
  __shared__ alignas(128) int tile[32];
  __shared__ CUtensorMap_st staged;
  staged = map;
  if (bug == 'l') STORE_2D(map, 0, 0, tile);  // l
  if (bug == 's') STORE_2D(staged, 0, 0, tile);  // s
}"""


def assert_found(kernel, bug, message, launch):
    """At the line of that kernel whose comment names the bug."""
    lines = SOURCE.split("\n")
    start = next(at for at, line in enumerate(lines) if f" {kernel}(" in line)
    marked = (at for at in range(start, len(lines)) if bug in lines[at].partition("//")[2].split())
    with pytest.raises(cu.KernelFault, match=message) as caught:
        launch(module_of(SOURCE)[kernel])
    assert caught.value.line == (at := next(marked)) + 1
    assert lines[at].strip() in str(caught.value)  # whose `#line` the quotation follows


def relay(kernel, bug):
    kernel(2, 64)(cu.arange(128, dtype="int"), out := cu.zeros(64, "int"), ord(bug))
    return out


def test_the_kernels_are_right_without_their_mistakes():
    m = module_of(SOURCE)
    np.testing.assert_array_equal(relay(m.relay, " "), 64 + 2 * np.arange(64))
    m.peek(4, 1)(out := cu.zeros(1, "int"), ord(" "))
    assert out[0] == 7
    m.stage(3, 64)(cu.arange(64, dtype="int"), out := cu.zeros(64, "int"), ord(" "))
    assert out.tolist() == list(range(64))
    m.hand_over(2, 32)(out, ord(" "))
    assert out[31] == 7


@pytest.mark.parametrize("bug", "enp")
def test_a_copy_must_follow_the_reads_of_its_stage(bug):
    arguments = cu.zeros(64, "int"), cu.zeros(64, "int"), ord(bug)
    message = "memory that is in use.*warp 0 reads index 0 of .* 'tile' at line 75"
    assert_found("stage", bug, message, lambda kernel: kernel(1, 64)(*arguments))


def test_a_phase_that_a_waiter_misses():
    message = "deadlock.*used again before this warp saw that"
    assert_found("overtake", "o", message, lambda kernel: kernel(1, 64)(cu.zeros(4, "int")))


def test_warps_that_take_turns_until_a_time_are_not_deadlocked():
    module_of(SOURCE).rally(1, 64)(out := cu.zeros(1, "int"))
    assert out[0] == 1


def test_a_store_to_another_block_needs_a_proxy_fence():
    out = cu.zeros(32, "int")
    assert_found("hand_over", "f", "missing proxy fence", lambda k: k(2, 32)(out, ord("f")))


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("n", "read before a bulk copy has completed.*line 11.*writing index 0 of .* 'tile'"),
        ("1", "read before a bulk copy has completed"),
        ("h", "read before a bulk copy has completed.*line 12.*must expect the bytes"),
        ("+", "wrong byte count.*'full'.*512 bytes more"),
        ("-", "wrong byte count.*384 bytes fewer"),
        ("c", "deadlock.*lacks 1 of its 2 arrivals"),
        ("p", "deadlock.*parity 0"),
        ("i", "uninitialised mbarrier"),
        ("a", "too many arrivals"),
        ("s", "multiple of 16 bytes, and is 250"),
        ("o", "out-of-bounds write.*'tile'"),
        ("g", "out-of-bounds read.*parameter 'in'"),
        ("f", "missing proxy fence.*line 17"),
        *((bug, "write before a bulk copy has completed.*still be reading") for bug in "mwb"),
    ],
)
def test_a_mistake_with_a_bulk_copy(bug, message):
    assert_found("relay", bug, message, lambda kernel: relay(kernel, bug))


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        ("s", "rank 1 may not have started"),
        ("x", "rank 0 has exited"),
        ("m", r"in block \(0, 0, 0\).*rank 1 may have exited"),
        ("r", "out-of-bounds.*rank 2, and the cluster has 2 blocks"),
        ("2", "has arrived already"),
        ("w", "waits, but has not arrived"),
    ],
)
def test_a_mistake_in_a_cluster(bug, message):
    assert_found("peek", bug, message, lambda k: k(2, 1)(cu.zeros(1, "int"), ord(bug)))


@pytest.mark.parametrize(
    ("bug", "shape", "arguments", "message"),
    [
        ("x", (8, 8), (1, 0, 0), "starts at byte 4"),
        ("y", (8, 8), (0, -1, 0), "must not start below 0"),
        ("o", (8, 8), (0, 0, 4), "multiple of 128"),
        ("t", (8, 8), (0, 0, 64), "out-of-bounds write.*'tile'"),
        ("k", (1, 8, 8), (0, 0, 0), "has 3 dimensions, and the copy has 2"),
    ],
)
def test_a_mistake_with_a_tensor_map(bug, shape, arguments, message):
    tensor_map = cu.TensorMap(cu.zeros(shape, "int"), (1, 4, 8)[-len(shape) :])
    assert_found("box", bug, message, lambda kernel: kernel(1, 1)(tensor_map, *arguments, 0))


@pytest.mark.parametrize(
    ("bug", "message"), [("l", "local memory.*__grid_constant__"), ("s", "in shared memory")]
)
def test_a_tensor_map_where_a_gpu_cannot_read_it(bug, message):
    tensor_map = cu.TensorMap(cu.zeros((8, 8), "int"), (4, 8))
    assert_found("copied", bug, message, lambda kernel: kernel(1, 1)(tensor_map, ord(bug)))


def test_an_asynchronous_store_needs_its_wait_and_its_neighbours_do_not():
    module_of(SOURCE).swap(2, 1)(out := cu.zeros(2, "int"), 0)
    assert out.tolist() == [6, 6]
    assert_found("swap", "n", "may still be writing", lambda k: k(2, 1)(out, ord("n")))


def test_a_race_between_the_blocks_of_a_cluster():
    with cu.check("all"), pytest.raises(cu.KernelFault, match=r"race.*synchronise the cluster"):
        module_of(SOURCE).racy(2, 1)(cu.zeros(2, "int"))


def test_the_counters_know_bulk_copies():
    launch = module_of(SOURCE).relay(3, 64)
    totals = cu.analyze(launch, cu.zeros(128, "int"), cu.zeros(64, "int"), 0).totals
    assert (totals["bulk_copies"], totals["bulk_bytes"]) == (3 * 2 * 3, 3 * 2 * 3 * 256)
    assert totals["global_load_requests"] == totals["shared_load_conflicts"] == 0


def test_the_debugger_follows_a_block_of_a_cluster():
    steps = cu.debug(module_of(SOURCE).peek(4, 1), cu.zeros(1, "int"), 0, block=3, thread=0)
    assert steps.fault is None
    assert steps[-1].variables["own"] == 7


@pytest.mark.parametrize(
    ("bounds", "kept", "message"),
    [
        ("384, 1", 24, ""),
        ("384, 1", 40, "too few registers"),
        ("384", 40, ""),
        ("384, 1", 200, "only"),
    ],
)
def test_warps_cannot_gain_more_registers_than_others_release(bounds, kept, message):
    """With these bounds each of the 384 threads starts with 168. Without, nothing is traded."""
    kernel = module_of(f"""
    __global__ void __launch_bounds__({bounds}) trade(int* a) {{
      if (threadIdx.x >= 256) PTX("setmaxnreg.dec.sync.aligned.u32 {kept};", );
      else PTX("setmaxnreg.inc.sync.aligned.u32 240;", );
      a[threadIdx.x] = __syncthreads_count(1);
    }}""").trade
    a = cu.zeros(384, "int")
    with pytest.raises(cu.KernelFault, match=message) if message else nullcontext():
        kernel(2, 384)(a)
    assert a[0] == (0 if message else 384)
