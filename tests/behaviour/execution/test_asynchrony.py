"""Named barriers, mbarriers and asynchronous copies. The sanitizer must be silent on them all."""

import numpy as np
import pytest

import grkernel as cu
from tests.architectures import require_architecture

pytestmark = [pytest.mark.simulated_once, pytest.mark.usefixtures("each_check_level")]


def test_producer_and_consumer_warps_meet_at_named_barriers():
    kernel = cu.buildkernel("""
    __global__ void f(int* out, int rounds) {
      __shared__ int slot[64];
      int t = threadIdx.x % 64, total = 0;
      for (int round = 0; round < rounds; round++) {
        if (threadIdx.x >= 64) {
          slot[t] = round * t;
          asm volatile("bar.arrive 1, 128;" ::: "memory");
          asm volatile("bar.sync 2, 128;" ::: "memory");
        } else {
          asm volatile("bar.sync 1, 128;" ::: "memory");
          total += slot[63 - t];
          asm volatile("bar.arrive 2, 128;" ::: "memory");
        }
      }
      __syncthreads();
      if (threadIdx.x < 64) out[t] = total;
    }""")
    out = np.zeros(64, np.int32)
    kernel(3, 128)(out, 10)
    np.testing.assert_array_equal(out, 45 * np.arange(63, -1, -1))


def test_all_warps_meet_at_a_named_barrier_from_different_instructions():
    kernel = cu.buildkernel("""
    __global__ void f(int* out) {
      __shared__ int slot[32];
      if (threadIdx.x < 32) {
        slot[threadIdx.x] = 2 * threadIdx.x;
        asm volatile("bar.sync 15, 64; // the producer" ::: "memory");
      } else {
        asm volatile("bar.sync 15, 64; // the consumer" ::: "memory");
        out[threadIdx.x - 32] = slot[63 - threadIdx.x];
      }
    }""")
    out = np.zeros(32, np.int32)
    kernel(1, 64)(out)
    np.testing.assert_array_equal(out, 2 * np.arange(31, -1, -1))


def test_each_half_of_a_block_counts_votes_at_its_own_barrier():
    kernel = cu.buildkernel("""
    __global__ void f(int* out) {
      int t = threadIdx.x;
      asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; bar.red.popc.u32 %0, %1, 64, p; }"
                   : "=r"(out[t]) : "r"(1 + t / 64), "r"(int(t % 3 == 0)));
    }""")
    out = np.zeros(128, np.int32)
    kernel(1, 128)(out)
    np.testing.assert_array_equal(out, (np.arange(128) % 3 == 0).reshape(2, 64).sum(1).repeat(64))


def test_mbarrier_phases_and_dropping_out():
    require_architecture(80, "mbarrier")
    kernel = cu.buildkernel("""
    #include <cuda_awbarrier_primitives.h>
    __global__ void f(int* out) {
      __shared__ __mbarrier_t barrier;
      __shared__ int values[2][50];
      int t = threadIdx.x, total = 0;
      if (t == 0) __mbarrier_init(&barrier, blockDim.x);
      __syncthreads();
      if (t >= 50) { __mbarrier_arrive_and_drop(&barrier); return; }
      for (int round = 0; round < 5; round++) {
        values[round % 2][t] = t + round;
        __mbarrier_token_t token = __mbarrier_arrive(&barrier);
        if (round % 2) while (!__mbarrier_test_wait(&barrier, token)) {}
        else asm volatile("{ .reg .pred p; wait: mbarrier.test_wait.parity.b64 p, [%0], 0;"
                          "@!p bra wait; }" :: "l"(&barrier) : "memory");
        total += values[round % 2][49 - t];
      }
      out[t] = total;
    }""")
    out = np.zeros(50, np.int32)
    kernel(1, 80)(out)
    np.testing.assert_array_equal(out, 5 * np.arange(49, -1, -1) + 10)


def test_asynchronous_copy_pads_with_zeros_and_reads_no_further():
    require_architecture(80, "cp.async")
    kernel = cu.buildkernel("""
    __global__ void f(const unsigned char* in, int n, int4* out) {
      __shared__ int4 tile[33];
      int t = threadIdx.x;
      unsigned place = __cvta_generic_to_shared(&tile[t]);
      asm volatile("cp.async.cg.shared.global [%0+16], [%1+32], 16, %2;"
                   :: "r"(place), "l"(in + 16 * t), "r"(min(max(n - 32 - 16 * t, 0), 16)));
      asm volatile("cp.async.commit_group; cp.async.wait_group 0;" ::: "memory");
      __syncthreads();
      out[31 - t] = tile[32 - t];
    }""")
    data, out = np.arange(1, 238, dtype=np.uint8), np.ones(128, np.int32)
    kernel(1, 32)(cu.array(data), data.size, out)
    np.testing.assert_array_equal(out.view(np.uint8), np.pad(data[32:], (0, 512 - 205)))
