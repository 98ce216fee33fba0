"""Products from the headers of CuTe and CUTLASS, which do not share our reading of the ISA."""

import numpy as np
import pytest

import grkernel as cu
from benchmarks.gpu_check import hopper, report
from benchmarks.hopper.products import PRODUCTS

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


def test_gpu_check_rehearses_them_on_the_cpu_device():
    found = hopper.compare_all(rehearsal=True, names=["CuTe"])
    assert found == {"functions": {"CuTe": {"agrees": True, "device": "cpu"}}}
    found["functions"]["CuTe"]["agrees"] = False
    assert report.problems({"hopper": found}) == ["CuTe gives a wrong result"]
