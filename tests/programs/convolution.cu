// CUTLASS's convolution for Hopper, which loads and stores through im2col maps. All is NHWC.
#include <cute/tensor.hpp>
#include <cutlass/kernel_hardware_info.hpp>  // The headers below use these two without saying so.

#include <cutlass/conv/collective/collective_builder.hpp>
#include <cutlass/conv/convnd_problem_shape.hpp>
#include <cutlass/conv/device/conv_universal_adapter.hpp>
#include <cutlass/conv/kernel/conv_universal.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>

using namespace cute;
namespace conv = cutlass::conv;
namespace epilogue = cutlass::epilogue;

using Piece = Shape<_64, _64, Shape<_64>>;
using Cluster = Shape<_2, _1, _1>;
using Nhwc = cutlass::layout::TensorNHWC;
using Hopper = cutlass::arch::Sm90;
using TensorCores = cutlass::arch::OpClassTensorOp;

using Epilogue = epilogue::collective::CollectiveBuilder<
    Hopper, TensorCores, Piece, Cluster, epilogue::collective::EpilogueTileAuto, float, float,
    float, Nhwc, 4, float, Nhwc, 4, epilogue::TmaWarpSpecialized>::CollectiveOp;
using Mainloop = conv::collective::CollectiveBuilder<
    Hopper, TensorCores, conv::Operator::kFprop, half_t, Nhwc, 8, half_t, Nhwc, 8, float, Piece,
    Cluster, conv::collective::StageCount<3>, conv::collective::KernelScheduleAuto>::CollectiveOp;
using Problem = conv::ConvProblemShape<conv::Operator::kFprop, 2>;
using Kernel = conv::kernel::ConvUniversal<Problem, Mainloop, Epilogue>;
using Convolution = conv::device::ConvUniversalAdapter<Kernel>;

extern "C" int convolve(const void *x, const void *weights, float *y, int n, int h, int w, int c,
                        int k, int r, int s, int pad_h, int pad_w, int step_h, int step_w,
                        int gap_h, int gap_w) {
    Problem problem(conv::Mode::kCrossCorrelation, {n, h, w, c}, {k, r, s, c}, {pad_h, pad_w},
                    {pad_h, pad_w}, {step_h, step_w}, {gap_h, gap_w}, 1);
    Kernel::StrideC strides{};
    get<0>(strides) = make_stride(problem.stride_C[2], problem.stride_C[1], problem.stride_C[0]);
    Convolution::Arguments arguments{
        problem, {(const half_t *)x, (const half_t *)weights}, {{1, 0}, y, strides, y, strides}};
    cutlass::Status status = Convolution::can_implement(arguments);
    if (status == cutlass::Status::kSuccess) status = Convolution()(arguments);
    return status == cutlass::Status::kSuccess ? cudaDeviceSynchronize() : -int(status);
}
