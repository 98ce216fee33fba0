"""`wgmma` through CuTe's atoms, which make the descriptors and say who holds which element."""

import ml_dtypes
import numpy as np
import pytest

import grkernel as cu
from tests.architectures import HOPPER, require_hopper

pytestmark = [pytest.mark.not_simulated, pytest.mark.long]  # NVRTC takes long over CuTe.

SOURCE = """
#include <cute/tensor.hpp>
#include <cutlass/arch/barrier.h>
using namespace cute;
using namespace cute::SM90::GMMA;
constexpr auto K = Major::K, MN = Major::MN;
constexpr auto Plus = ScaleIn::One, Minus = ScaleIn::Neg;

using Atom = @atom;
using Traits = MMA_Traits<Atom>;
using TA = Traits::ValTypeA;
using TB = Traits::ValTypeB;
using TC = Traits::ValTypeC;

template <class Tile, class T> __device__ void stage(Tile tile, const T* rows) {
  for (int i = threadIdx.x; i < size(tile); i += blockDim.x)
    tile(i / size<1>(tile), i % size<1>(tile)) = rows[i];
}

// Two warpgroups, each with two tiles of 64 rows, and 128 bytes along K.
__global__ void gemm(const void* a, const void* b, void* c) {
  using Rows = _256;
  using Columns = decltype(size<1>(Traits::Shape_MNK{}));
  using Depth = Int<128 / sizeof(TA)>;
  __shared__ __align__(1024) char left[Rows{} * 128];
  extern __shared__ __align__(1024) char right[];
  Tensor sA = make_tensor(make_smem_ptr((TA*)left),
                          tile_to_shape(Layout_@a_Atom<TA>{}, Shape<Rows, Depth>{}));
  Tensor sB = make_tensor(make_smem_ptr((TB*)right),
                          tile_to_shape(Layout_@b_Atom<TB>{}, Shape<Columns, Depth>{}));
  stage(sA, (const TA*)a);
  stage(sB, (const TB*)b);
  cutlass::arch::fence_view_async_shared();
  __syncthreads();

  auto mma = make_tiled_mma(Atom{}, Layout<Shape<_2, _1>>{});
  auto own = mma.get_slice(threadIdx.x);
  Tensor whole = make_tensor(make_gmem_ptr((TC*)c), Shape<Rows, Columns>{}, GenRowMajor{});
  Tensor gC = own.partition_C(whole);
  Tensor rA = own.partition_fragment_A(sA);
  Tensor rB = own.partition_fragment_B(sB);
  Tensor rC = own.make_fragment_C(gC);
#if @in_registers
  copy(own.partition_A(sA), rA);
#endif
  copy(gC, rC);
  warpgroup_fence_operand(rC);
  warpgroup_arrive();
  cute::gemm(mma, rA, rB, rC);
  warpgroup_commit_batch();
  warpgroup_wait<0>();
  warpgroup_fence_operand(rC);
  copy(rC, gC);
}
"""
TYPES = {
    **{"F16": "f2", "BF16": ml_dtypes.bfloat16, "TF32": "f4", "F32": "f4"},
    **{"E4M3": ml_dtypes.float8_e4m3fn, "E5M2": ml_dtypes.float8_e5m2},
    **{"S8": "i1", "U8": "u1", "S32": "i4"},
}


@pytest.mark.parametrize(
    ("n", "k", "types", "form", "a_layout", "b_layout"),
    [
        (256, 16, "F32 F16 F16", "SS<K, K>", "K_SW128", "K_SW64"),
        (128, 16, "F32 BF16 BF16", "SS<MN, MN, Minus>", "MN_SW128", "MN_SW64"),
        (96, 16, "F16 F16 F16", "SS<MN, MN, Plus, Minus>", "MN_INTER", "MN_SW32"),
        (192, 16, "F32 F16 F16", "RS<K, MN>", "K_INTER", "MN_SW128"),
        (32, 8, "F32 TF32 TF32", "RS_TN<Minus>", "K_SW128", "K_INTER"),
        (64, 32, "F32 E4M3 E5M2", "SS_TN<>", "K_INTER", "K_SW32"),
        (16, 32, "S32 S8 U8", "RS_TN", "K_SW32", "K_SW128"),
    ],
)
def test_atom(n, k, types, form, a_layout, b_layout):
    require_hopper()
    atom = f"MMA_64x{n}x{k}_{types.replace(' ', '')}_{form}"
    source = SOURCE.replace("@atom", atom).replace("@a", a_layout).replace("@b", b_layout)
    kernel = cu.buildkernel(source.replace("@in_registers", str(int("RS" in form))), options=HOPPER)
    rng = np.random.default_rng(n)
    c, a, b = (
        rng.integers(-4 * (type != "U8"), 5, shape).astype(TYPES[type])
        for type, shape in zip(types.split(), [(256, n), (256, 4 * k), (n, 4 * k)], strict=True)
    )
    expected = c + (-1 if "Minus" in form else 1) * a.astype(float) @ b.astype(float).T
    with cu.check("all"):
        kernel(1, 256, 128 * n)(*(each.view("u1") for each in (a, b, c)))
    np.testing.assert_array_equal(c, expected)
