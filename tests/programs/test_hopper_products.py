"""Products from the headers of CuTe and CUTLASS, which do not share our reading of the ISA."""

from pathlib import Path

import numpy as np
import pytest

import grkernel as cu
from benchmarks.gpu_check import hopper, report
from benchmarks.hopper.products import PRODUCTS, build_library

pytestmark = pytest.mark.cpu_only

# nvcc takes half a minute over each of CUTLASS's.
NAMES = [pytest.param(name, marks=[pytest.mark.long] * (name != "CuTe")) for name in PRODUCTS]


@pytest.mark.parametrize("name", NAMES)
def test_a_product_agrees_with_numpy_and_passes_the_checks(name):
    product = PRODUCTS[name]
    library = product.build()
    np.testing.assert_array_equal(*product.results(library))
    with cu.check("all"):
        np.testing.assert_array_equal(*product.results(library, (136, 72, 400)))


@pytest.mark.long
def test_a_convolution_through_im2col_maps():
    library, rng = (
        build_library(Path(__file__).with_name("convolution.cu")),
        np.random.default_rng(0),
    )
    for size, pad, step, gap in [
        ((3, 2), (2, 1), (2, 3), (1, 1)),
        ((2, 3), (1, 2), (1, 2), (2, 1)),
    ]:
        x, w = (rng.integers(-2, 3, shape) for shape in ((3, 9, 11, 72), (40, *size, 72)))
        padded = np.pad(x, [(each, each) for each in (0, *pad, 0)])
        reach = np.subtract(size, 1) * gap + 1
        windows = np.lib.stride_tricks.sliding_window_view(padded, reach, (1, 2))
        windows = windows[:, :: step[0], :: step[1], :, :: gap[0], :: gap[1]]
        expected = np.einsum("nhwcrs,krsc->nhwk", windows, w)
        arrays = cu.array(x, "half"), cu.array(w, "half"), cu.empty(expected.shape, "float")
        with cu.check("all"):
            assert library.convolve(*arrays, *x.shape, len(w), *size, *pad, *step, *gap) == 0
        np.testing.assert_array_equal(arrays[2].numpy(), expected)


def test_gpu_check_rehearses_them_on_the_cpu_device():
    found = hopper.compare_all(rehearsal=True, names=["CuTe"])
    assert found == {"functions": {"CuTe": {"agrees": True, "device": "cpu"}}}
    found["functions"]["CuTe"]["agrees"] = False
    assert report.problems({"hopper": found}) == ["CuTe gives a wrong result"]
