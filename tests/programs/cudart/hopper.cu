// The host's side of compute capability 9.0: clusters, tensor maps, and the driver's functions.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstring>

#include "cases.h"

__global__ void __cluster_dims__(2) pairs(int *data) { data[blockIdx.x] += 1; }

struct Launch : cudaLaunchConfig_t {
    cudaLaunchAttribute given[2] = {{cudaLaunchAttributeClusterDimension},
                                    {cudaLaunchAttributeProgrammaticStreamSerialization}};

    Launch(unsigned blocks, unsigned cluster) : cudaLaunchConfig_t{blocks, 1, 0, 0, given, 2} {
        given[0].val.clusterDim = {cluster, 1, 1};
        given[1].val.programmaticStreamSerializationAllowed = 1;
    }
};

struct Tiles {
    CUtensorMap map;
    cuuint64_t sizes[3] = {8, 6, 2}, strides[2] = {32, 192};
    cuuint32_t box[3] = {4, 2, 1}, steps[3] = {1, 1, 1};
    int lower = -1, upper = -1;
    CUtensorMapSwizzle swizzle = CU_TENSOR_MAP_SWIZZLE_NONE;

    CUresult encode(void *address, PFN_cuTensorMapEncodeTiled_v12000 function) {
        return function(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 3, address, sizes, strides, box, steps,
                        {}, swizzle, {}, {});
    }
};

#define TILED(t, address) \
    cuTensorMapEncodeTiled(&t.map, CU_TENSOR_MAP_DATA_TYPE_INT32, 3, address, t.sizes, t.strides, t.box, t.steps, {}, t.swizzle, {}, {})
#define IM2COL(t, address) \
    cuTensorMapEncodeIm2col(&t.map, CU_TENSOR_MAP_DATA_TYPE_INT32, 3, address, t.sizes, t.strides, &t.lower, &t.upper, 4, 8, t.steps, {}, t.swizzle, {}, {})

CASE(it_is_a_hopper) {
    cudaDeviceProp told;
    OK(cudaGetDeviceProperties(&told, 0));
    EXPECT(told.major == 9 && told.minor == 0 && told.clusterLaunch);
    EXPECT(told.sharedMemPerBlockOptin == 227 << 10 && told.multiProcessorCount % 16 == 0);
}

CASE(the_driver_answers_queries) {
    int version, own, count, major;
    CUdevice first;
    const char *text;
    OK(cuInit(0));
    OK(cuDriverGetVersion(&version) || cudaDriverGetVersion(&own) || version != own);
    OK(cuDeviceGetCount(&count) || count != 1 || cuDeviceGet(&first, 0));
    EXPECT(cuDeviceGet(&first, 1) == CUDA_ERROR_INVALID_DEVICE && !cudaGetLastError());
    OK(cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, first));
    EXPECT(major == 9);
    char name[9];
    size_t bytes = 0;
    OK(cuDeviceGetName(name, 9, first) || strcmp(name, "grkernel"));
    OK(cuDeviceTotalMem(&bytes, first) || !bytes);
    OK(cuGetErrorName(CUDA_ERROR_INVALID_VALUE, &text) || strcmp(text, "CUDA_ERROR_INVALID_VALUE"));
    OK(cuGetErrorString(CUDA_ERROR_INVALID_VALUE, &text) || strcmp(text, "invalid argument"));
    EXPECT(cuGetErrorName(CUresult(998), &text) == CUDA_ERROR_INVALID_VALUE && !text);
}

CASE(the_driver_fills_words) {
    int *data = on_device(Ints(4));
    OK(cuMemsetD32Async(CUdeviceptr(data), 0x01020304, 3, 0));
    OK(cuMemsetD16Async(CUdeviceptr(data + 1), 0x0506, 1, 0));
    OK(cuMemsetD8Async(CUdeviceptr(data + 2), 7, 3, 0));
    EXPECT(on_host(data, 4) == Ints{0x01020304, 0x01020506, 0x01070707, 0});
    OK(cudaFree(data));
}

CASE(entry_points_are_found_by_name_and_version) {
    void *found;
    cudaDriverEntryPointQueryResult outcome;
    OK(cudaGetDriverEntryPointByVersion("cuNothing", &found, 12000, 0, &outcome));
    EXPECT(!found && outcome == cudaDriverEntryPointSymbolNotFound);
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 11080, 0, &outcome));
    EXPECT(!found && outcome == cudaDriverEntryPointVersionNotSufficent);
    FAILS(cudaErrorInvalidValue, cudaGetDriverEntryPointByVersion("cuInit", &found, 99000, 0));
    OK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &found, 12000, 0, &outcome));
    EXPECT(outcome == cudaDriverEntryPointSuccess);

    int *data = on_device(Ints(200));
    Tiles direct, looked_up;
    OK(TILED(direct, data + 4));
    OK(looked_up.encode(data, (PFN_cuTensorMapEncodeTiled_v12000)found));
    EXPECT(memcmp(&direct.map, &looked_up.map, sizeof direct.map));
    OK(cuTensorMapReplaceAddress(&looked_up.map, data + 4));
    OK(memcmp(&direct.map, &looked_up.map, sizeof direct.map));
    OK(IM2COL(direct, data));
    OK(cudaFree(data));
}

CASE(clusters_are_checked_as_on_a_gpu) {
    int *data = on_device(Ints(16));
    auto launch = [&](Launch config) { return cudaLaunchKernelEx(&config, add, data, 1); };
    OK(launch({16, 8}));
    FAILS(cudaErrorInvalidClusterSize, launch({15, 2}));
    FAILS(cudaErrorInvalidClusterSize, launch({16, 16}));
    OK(cudaFuncSetAttribute(add, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    OK(launch({16, 16}));
    FAILS(cudaErrorInvalidClusterSize, launch({17, 17}));
    OK(cudaFuncSetAttribute(add, cudaFuncAttributeRequiredClusterWidth, 4));
    OK(cudaFuncSetAttribute(add, cudaFuncAttributeRequiredClusterHeight, 1));
    OK(cudaFuncSetAttribute(add, cudaFuncAttributeRequiredClusterDepth, 1));
    FAILS(cudaErrorInvalidClusterSize, launch({16, 2}));
    add<<<6, 1>>>(data, 1);
    EXPECT(cudaGetLastError() == cudaErrorInvalidClusterSize);
    add<<<16, 1>>>(data, 1);
    pairs<<<16, 1>>>(data);
    EXPECT(on_host(data, 16) == Ints(16, 4));
    OK(cudaFree(data));
}

CASE(clusters_have_attributes_and_occupancy) {
    cudaFuncAttributes told;
    OK(cudaFuncGetAttributes(&told, pairs));
    EXPECT(told.requiredClusterWidth == 2 && told.requiredClusterDepth == 1);
    FAILS(cudaErrorNotPermitted, cudaFuncSetAttribute(pairs, cudaFuncAttributeRequiredClusterWidth, 4));
    int size, clusters, blocks, multiprocessors;
    Launch config(16, 4);
    OK(cudaOccupancyMaxPotentialClusterSize(&size, pairs, &config) || size != 2);
    OK(cudaOccupancyMaxPotentialClusterSize(&size, add, &config) || size != 8);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 1, 0));
    OK(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0));
    OK(cudaOccupancyMaxActiveClusters(&clusters, add, &config));
    EXPECT(clusters * 4 == blocks * multiprocessors);
    config.numAttrs = 0;
    FAILS(cudaErrorInvalidClusterSize, cudaOccupancyMaxActiveClusters(&clusters, add, &config));
}

CASE(an_unread_cluster_launch) {
    pairs<<<3, 1>>>(on_device(Ints(3)));  // no whole number of clusters
}

CASE(a_stride_that_is_no_multiple_of_16) {
    Tiles tiles;
    tiles.strides[1] = 200;
    TILED(tiles, on_device(Ints(200)));  // globalStrides\[1\] must be a multiple of 16 .*got 200
}

CASE(a_box_that_is_wider_than_its_swizzle) {
    Tiles tiles;
    tiles.box[0] = 12, tiles.swizzle = CU_TENSOR_MAP_SWIZZLE_32B;
    TILED(tiles, on_device(Ints(200)));  // boxDim\[0\] must span at most the swizzle's 32 bytes
}

CASE(a_misaligned_tensor) {
    Tiles tiles;
    TILED(tiles, on_device(Ints(200)) + 1);  // globalAddress must be aligned to 16 bytes
}

CASE(corners_that_leave_no_pixels) {
    Tiles tiles;
    tiles.lower = 5;
    IM2COL(tiles, on_device(Ints(200)));  // pixelBoxLowerCorner\[0\] must be below 5, got 5
}

CASE(the_driver_before_it_has_started) {
    int count;
    cuDeviceGetCount(&count);  // nothing has called cuInit
}

CASE(the_rest_of_the_driver) {
    CUdeviceptr address;
    cuMemAlloc(&address, 4);  // cuMemAlloc .*does not support this function
}
