"""`wgmma` through CuTe's atoms, which make the descriptors and say who holds which element."""

import numpy as np
import pytest

import grkernel as cu
from tests.architectures import HOPPER, require_hopper
from tests.behaviour.execution.fragments import FLOATS, sparsified

pytestmark = [pytest.mark.not_simulated, pytest.mark.long]

SOURCE = """
#include <cute/tensor.hpp>
using namespace cute;
using namespace cute::SM90::GMMA;
constexpr auto K = Major::K, MN = Major::MN;
constexpr auto Plus = ScaleIn::One, Minus = ScaleIn::Neg;

// Copies a matrix by rows into a swizzled tile.
template <template <class> class Atom, class T, int rows, int depth>
__device__ auto staged(void* shared, const void* matrix) {
  auto layout = tile_to_shape(Atom<T>{}, Shape<Int<rows>, Int<depth>>{});
  Tensor tile = make_tensor(make_smem_ptr((T*)shared), layout);
  #pragma unroll 1
  for (int i = threadIdx.x; i < rows * depth; i += blockDim.x)
    tile(i / depth, i % depth) = ((const T*)matrix)[i];
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  return tile;
}

template <class Sums, class Work> __device__ void wait_for(Sums& sums, Work products) {
  warpgroup_fence_operand(sums);
  warpgroup_arrive();
  products();
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(sums);
}

// Two warpgroups take four steps along K.
template <class Op, template <class> class AtomA, template <class> class AtomB>
__device__ void dense(const void* a, const void* b, void* c) {
  using Traits = MMA_Traits<Op>;
  constexpr int n = size<1>(typename Traits::Shape_MNK{});
  constexpr int k = 4 * size<2>(typename Traits::Shape_MNK{});
  __shared__ __align__(1024) char left[128 * 128];
  extern __shared__ __align__(1024) char right[];
  Tensor sA = staged<AtomA, typename Traits::ValTypeA, 128, k>(left, a);
  Tensor sB = staged<AtomB, typename Traits::ValTypeB, n, k>(right, b);
  auto mma = make_tiled_mma(Op{}, Layout<Shape<_2, _1>>{});
  auto own = mma.get_slice(threadIdx.x);
  Tensor gC = own.partition_C(make_tensor(make_gmem_ptr((typename Traits::ValTypeC*)c),
                                          Shape<_128, Int<n>>{}, GenRowMajor{}));
  Tensor rA = own.partition_fragment_A(sA);
  Tensor rB = own.partition_fragment_B(sB);
  Tensor rC = own.make_fragment_C(gC);
  if constexpr (sizeof(typename Op::ARegisters) == 16) copy(own.partition_A(sA), rA);
  copy(gC, rC);
  wait_for(rC, [&] { gemm(mma, rA, rB, rC); });
  copy(rC, gC);
}

// One product of 8 columns. The layouts give m + 64 * k, for A with its zeros.
template <class Op, template <class> class AtomB>
__device__ void sparse(const void* kept, const int* nibbles, const void* b, void* c) {
  using Traits = MMA_Traits<Op>;
  using T = typename Traits::ValTypeB;
  using Sum = typename Traits::ValTypeC;
  constexpr int k = size<2>(typename Traits::Shape_MNK{}), chunk = sizeof(T) == 4 ? 2 : 4;
  __shared__ __align__(1024) char right[8 * 64];
  uint64_t descriptor = make_gmma_desc<K>(staged<AtomB, T, 8, k>(right, b));
  uint32_t t = threadIdx.x, a[4], metadata = 0;
  for (int i = 0; i < 16 / sizeof(T); i++) {
    int place = typename Traits::ALayout{}(t, 2 * i);
    ((T*)a)[i] = ((const T*)kept)[place % 64 * k / 2 + place / 128];
  }
  for (int i = 0; i < 8; i++) {
    int place = typename Traits::ELayout{}(t, i * chunk);
    metadata |= nibbles[(place % 64 * k + place / 64) / chunk] << 4 * i;
  }
  Tensor d = make_tensor<typename remove_extent<typename Op::CRegisters>::type>(_4{});
  wait_for(d, [&] {
    Op::fma(a[0], a[1], a[2], a[3], descriptor, d[0], d[1], d[2], d[3], metadata, ScaleOut::Zero);
  });
  for (int i = 0; i < 4; i++) {
    int place = typename Traits::CLayout{}(t, i);
    ((Sum*)c)[place % 64 * 8 + place / 64] = d[i];
  }
}
"""
TYPES = FLOATS | {"s8": "i1", "u8": "u1", "s32": "i4"}
DENSE = [
    (256, 16, "F32 F16 F16", "SS<K, K>", "K_SW128", "K_SW64"),
    (64, 16, "F32 BF16 BF16", "SS<MN, MN, Minus>", "MN_SW128", "MN_SW64"),
    (96, 16, "F16 F16 F16", "SS<MN, MN, Plus, Minus>", "MN_INTER", "MN_SW32"),
    (128, 16, "F32 F16 F16", "RS<K, MN>", "K_INTER", "MN_SW128"),
    (32, 8, "F32 TF32 TF32", "RS_TN<Minus>", "K_SW128", "K_INTER"),
    (8, 32, "F32 E4M3 E5M2", "SS_TN<>", "K_INTER", "K_SW32"),
    (16, 32, "S32 S8 U8", "RS_TN", "K_SW32", "K_SW128"),
]
SPARSE = [
    (32, "F32 F16 F16", "RS<K, K, Plus, Plus, SparseSel::One>", "K_SW64"),
    (16, "F32 TF32 TF32", "RS_TN<>", "K_INTER"),
    (64, "S32 S8 U8", "RS_TN<>", "K_SW64"),
]


@pytest.fixture(scope="module")
def module():
    """One for all the tests, since NVRTC takes long over CuTe's headers."""
    require_hopper()
    kernels = [
        f"__global__ void dense{case}(const void* a, const void* b, void* c) {{"
        f"  dense<MMA_64x{n}x{k}_{types.replace(' ', '')}_{form}, Layout_{a}_Atom, Layout_{b}_Atom>"
        "(a, b, c); }"
        for case, (n, k, types, form, a, b) in enumerate(DENSE)
    ] + [
        f"__global__ void sparse{case}(const void* a, const int* e, const void* b, void* c) {{"
        f"  sparse<SPARSE::GMMA_64x8x{k}_{types.replace(' ', '')}_{form}, Layout_{b}_Atom>"
        "(a, e, b, c); }"
        for case, (k, types, form, b) in enumerate(SPARSE)
    ]
    return cu.buildmodule("\n".join([SOURCE, *kernels]), options=[HOPPER, "-w"])


def matrices(rng, types, *shapes):
    pairs = zip(types.lower().split(), shapes, strict=True)
    return [
        rng.integers(-4 * (type != "u8"), 5, shape).astype(TYPES[type]) for type, shape in pairs
    ]


@pytest.mark.parametrize("case", range(len(DENSE)))
def test_dense_atom(module, case):
    n, k, types, form, _, _ = DENSE[case]
    c, a, b = matrices(np.random.default_rng(case), types, (128, n), (128, 4 * k), (n, 4 * k))
    expected = c + (-1 if "Minus" in form else 1) * a.astype(float) @ b.astype(float).T
    with cu.check("all"):
        getattr(module, f"dense{case}")(1, 256, 128 * n)(*(x.view("u1") for x in (a, b, c)))
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize("case", range(len(SPARSE)))
def test_sparse_atom(module, case):
    (k, types, _, _), rng = SPARSE[case], np.random.default_rng(case)
    c, kept, b = matrices(rng, types, (64, 8), (64, k // 2), (8, k))
    a, nibbles = sparsified(rng, kept, types.lower().split()[1])
    arrays = kept.view("u1"), nibbles.astype("i4"), b.view("u1"), c.view("u1")
    getattr(module, f"sparse{case}")(1, 128)(*arrays)
    np.testing.assert_array_equal(c, a @ b.astype(float).T)
