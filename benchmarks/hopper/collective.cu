// D = alpha A B^T + beta C, from CUTLASS 3's collective builders. -DCONFIG names a struct below.
// A is (m, k), B is (n, k), and C and D are (m, n), all by rows.
#include <cutlass/cutlass.h>
#include <cutlass/device_kernel.h>

#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using namespace cute;
namespace epilogue = cutlass::epilogue;

// One warpgroup loads and one multiplies. The two blocks of a cluster share B by multicast.
struct Multicast {
    using Input = half_t;
    using Output = float;
    using Tile = Shape<_64, _64, _64>;
    using Cluster = Shape<_2, _1, _1>;
    using Schedule = cutlass::gemm::KernelTmaWarpSpecialized;
    using Store = epilogue::NoSmemWarpSpecialized;
};

// Persistent blocks, in which two warpgroups share each tile. C and D go through tensor maps too.
struct Cooperative {
    using Input = half_t;
    using Output = half_t;
    using Tile = Shape<_128, _128, _64>;
    using Cluster = Shape<_2, _2, _1>;
    using Schedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
    using Store = epilogue::TmaWarpSpecializedCooperative;
};

// Persistent blocks, in which two warpgroups take turns with tiles of their own.
struct PingPong {
    using Input = bfloat16_t;
    using Output = float;
    using Tile = Shape<_64, _128, _64>;
    using Cluster = Shape<_1, _2, _1>;
    using Schedule = cutlass::gemm::KernelTmaWarpSpecializedPingpong;
    using Store = epilogue::TmaWarpSpecialized;
};

struct Fp8 {
    using Input = float_e4m3_t;
    using Output = float;
    using Tile = Shape<_128, _64, _128>;
    using Cluster = Shape<_2, _1, _1>;
    using Schedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
    using Store = epilogue::TmaWarpSpecializedCooperative;
};

using Input = CONFIG::Input;
using Output = CONFIG::Output;
using Rows = cutlass::layout::RowMajor;
using Hopper = cutlass::arch::Sm90;
using TensorCores = cutlass::arch::OpClassTensorOp;
template <class T>
constexpr int in_16_bytes = 16 / sizeof(T);

using Epilogue = epilogue::collective::CollectiveBuilder<
    Hopper, TensorCores, CONFIG::Tile, CONFIG::Cluster, epilogue::collective::EpilogueTileAuto,
    float, float, Output, Rows, in_16_bytes<Output>, Output, Rows, in_16_bytes<Output>,
    CONFIG::Store>::CollectiveOp;
using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    Hopper, TensorCores, Input, Rows, in_16_bytes<Input>, Input, cutlass::layout::ColumnMajor,
    in_16_bytes<Input>, float, CONFIG::Tile, CONFIG::Cluster,
    cutlass::gemm::collective::StageCount<3>, CONFIG::Schedule>::CollectiveOp;
using Kernel = cutlass::gemm::kernel::GemmUniversal<Shape<int, int, int>, Mainloop, Epilogue>;

#ifdef __CUDACC_RTC__  // To be timed, it needs the kernel alone.
template __global__ void cutlass::device_kernel<Kernel>(const __grid_constant__ Kernel::Params);
#else
#include <cutlass/gemm/device/gemm_universal_adapter.h>

using Gemm = cutlass::gemm::device::GemmUniversalAdapter<Kernel>;

extern "C" int multiply(const void *a, const void *b, const void *c, void *d, int m, int n, int k,
                        float alpha, float beta) {
    auto rows_of = [](int64_t length) { return make_stride(length, _1{}, int64_t(0)); };
    Gemm::Arguments arguments{
        cutlass::gemm::GemmUniversalMode::kGemm,
        {m, n, k},
        {(const Input *)a, rows_of(k), (const Input *)b, rows_of(k)},
        {{alpha, beta}, (const Output *)c, rows_of(n), (Output *)d, rows_of(n)}};
    arguments.hw_info.sm_count = 4;  // so that a persistent block gets several tiles
    cutlass::Status status = Gemm::can_implement(arguments);
    if (status == cutlass::Status::kSuccess) status = Gemm()(arguments);
    return status == cutlass::Status::kSuccess ? cudaDeviceSynchronize() : -int(status);
}
#endif
