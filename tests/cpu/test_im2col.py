"""Tensor copies in im2col mode, against NumPy's sliding windows."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import grkernel as cu
from grkernel.devices.cpu.encode_tensor_map import encode
from grkernel.hal.tensor_maps import Im2col, TensorMapFormat
from tests.hopper import module_of

PIXELS, CHANNELS = 16, 4
SOURCE = """
// A block moves 16 pixels of a convolution's left matrix, for one place in the filter.
// The tensor is a parameter only so that the launch knows of it.
__global__ void gather(const CUtensorMap_st* map, int* tensor, const int3* starts, int2 dilation,
                       int* out) {
  __shared__ alignas(128) int tile[64];
  __shared__ Barrier full;
  int3 at = starts[blockIdx.x];
  short right = blockIdx.y * dilation.y, down = blockIdx.z * dilation.x;
  SET_UP(&full, 1);
  EXPECT(&full, 256);
  PTX("cp.async.bulk.tensor.4d.shared::cluster.global.im2col" SIGNAL
      " [%0], [%1, {4, %2, %3, %4}], [%5], {%6, %7};",
      SHARED(tile), "l"(map), "r"(at.z), "r"(at.y), "r"(at.x), SHARED(&full),
      "h"(right), "h"(down));
  WAIT(&full, 0);
  STORE(out + 64 * ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x), tile, 256);
  COMMIT();
  DRAIN(0);
}
__global__ void scatter(const CUtensorMap_st* map, int* tensor) {
  __shared__ alignas(128) int tile[64];
  for (int i = 0; i < 64; i++) tile[i] = i + 1;
  FENCE();
  PTX("cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group"
      " [%0, {4, 2, 1, 0}], [%1];", "l"(map), SHARED(tile));
  COMMIT();
  DRAIN(0);
}"""


def map_of(images, lower=(0, 0), upper=(0, 0), stride=(1, 1)):
    """For images of ints in the order NHWC. The pairs are for H and W."""
    im2col = Im2col(tuple(lower[::-1]), tuple(upper[::-1]), CHANNELS, PIXELS)
    sizes, strides = images.shape[::-1], np.asarray(images).strides[-2::-1]
    format = TensorMapFormat(3, sizes, strides, (), (1, *stride[::-1], 1), im2col=im2col)
    return cu.array(np.frombuffer(encode(format, images.pointer), np.uint8))


@pytest.mark.parametrize(
    ("window", "padding", "stride", "dilation"),
    [((3, 3), (1, 1), (1, 1), (1, 1)), ((2, 3), (0, 2), (3, 2), (2, 1))],
)
def test_a_load_gathers_the_windows_of_a_convolution(window, padding, stride, dilation):
    images = np.arange(1, 1 + 3 * 7 * 6 * 8, dtype=np.int32).reshape(3, 7, 6, 8)
    reach = (np.array(window) - 1) * dilation
    padded = np.pad(images[..., 4:], [(0, 0), *zip(padding, padding, strict=True), (0, 0)])
    windows = sliding_window_view(padded, reach + 1, (1, 2))
    windows = windows[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    places = np.argwhere(np.ones(windows.shape[:3]))
    starts = (places[::PIXELS] * (1, *stride) - (0, *padding)).astype(np.int32)
    expected = np.zeros((*window, len(starts) * PIXELS, CHANNELS), np.int32)
    expected[:, :, : len(places)] = windows.transpose(4, 5, 0, 1, 2, 3).reshape(*window, -1, 4)

    tensor, out = cu.array(images), cu.empty(expected.shape, "int")
    tensor_map = map_of(tensor, np.negative(padding), padding - reach, stride)
    gather = module_of(SOURCE).gather((len(starts), *window[::-1]), 1)
    gather(tensor_map, tensor, cu.array(starts), dilation, out)
    np.testing.assert_array_equal(out, expected)


def test_a_store_runs_on_through_rows_and_images():
    tensor, expected = cu.zeros((2, 3, 3, 8), "int"), np.zeros((18, 8), np.int32)
    module_of(SOURCE).scatter(1, 1)(map_of(tensor), tensor)
    expected[5:, 4:] = np.arange(1, 53).reshape(13, 4)
    np.testing.assert_array_equal(tensor, expected.reshape(tensor.shape))
