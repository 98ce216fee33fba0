"""`ML`, against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN

import grkernel as cu
from tests.behaviour.arrays.common import not_simulated

FITS = {"float32": "cumlSpDbscanFit", "float64": "cumlDpDbscanFit"}


def fit(points, eps, min_samples):
    labels = cu.empty(len(points), "int")
    routine = cu.eval(f"ML::{FITS[points.dtype.name]}")
    assert routine(points, *points.shape, eps, min_samples, labels, 0, 0) == 0
    return labels.numpy()


def check(points, eps, min_samples):
    """The tree's distances are direct. Those of scikit-learn's brute force lose digits."""
    expected = DBSCAN(eps, min_samples=min_samples, algorithm="kd_tree").fit_predict(points)
    np.testing.assert_array_equal(fit(cu.array(points), eps, min_samples), expected)
    return expected


@pytest.mark.parametrize("dtype", ["float32", not_simulated("float64")])
@settings(max_examples=40)
@given(
    rows=st.sampled_from([1, 2, 31, 32, 33, 200, 1025]),
    cols=st.sampled_from([1, 2, 3, 17]),
    min_samples=st.sampled_from([1, 2, 4, 9, 40]),
    step=st.sampled_from([0, 1, 0.1]),
    seed=st.integers(0, 1000),
)
@pytest.mark.simulated_once
def test_labels_are_scikit_learns(dtype, rows, cols, min_samples, step, seed):
    """On a grid, many distances are eps itself, or round to either side of it."""
    random = np.random.default_rng(seed)
    points = random.normal(0, max(rows / min_samples, 2) ** (1 / cols) / 2, (rows, cols))
    points = points.round() * step if step else points
    check(points.astype(dtype), (step or 1) * (1 + cols // 8), min_samples)


def test_many_clusters_with_shared_borders_and_noise():
    labels = check(np.random.default_rng(0).random((40_000, 2), np.float32), 0.006, 5)
    assert labels.max() > 500
    assert (labels == -1).any()


def test_one_long_chain():
    points = np.random.default_rng(0).permutation(5000).astype(np.float32)[:, None]
    assert not check(points, 1, 3).any()


@pytest.mark.parametrize("scale", [1e-30, 1e-21, 1e19, 1e30])
def test_squares_that_float_cannot_hold(scale):
    points = np.random.default_rng(0).random((100, 2)) * 10 * scale
    assert check(points.astype(np.float32), scale, 4).max() > 1


def test_a_table_is_read_by_its_rows_however_it_is_stored():
    points = np.random.default_rng(0).random((100, 2), np.float32)
    expected, wide = check(points, 0.1, 4), cu.array(np.hstack([points, points]))
    for each in (cu.array(points, order="F"), wide[:, :2], points, np.asfortranarray(points)):
        np.testing.assert_array_equal(fit(each, 0.1, 4), expected)
    np.testing.assert_array_equal(fit(wide[:, :1], 0.01, 3), check(points[:, :1], 0.01, 3))
    labels = np.zeros(100, np.int32)
    cu.ML.cumlSpDbscanFit(cu.array(points.ravel()), 100, 2, 0.1, 4, labels, 1 << 40, True)
    np.testing.assert_array_equal(labels, expected)


@pytest.mark.not_simulated
def test_the_manuals_name_takes_doubles():
    points, labels = np.random.default_rng(0).random((100, 2)), cu.empty(100, "int")
    cu.ML.cumlDbDbscanFit(points, 100, 2, 0.1, 4, labels, 0, 0)
    np.testing.assert_array_equal(labels, check(points, 0.1, 4))


def test_no_rows():
    assert fit(cu.empty((0, 3)), 1, 1).size == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input": np.float32([[0, 0], [0, np.nan], [np.inf, 0]])}, "row 1 has a NaN"),
        ({"input": np.zeros((3, 2))}, "expected an array of float32"),
        ({"cols": 3}, r"\(input\): the call needs 9 elements; the array has 6"),
        ({"cols": 0}, r"\(cols\): expected 1 or more"),
        ({"rows": 4}, r"\(labels\): the call needs 4"),
        ({"eps": 0}, "above 0"),
        ({"eps": np.nan}, "above 0"),
        ({"minSamples": 0}, "1 or more"),
    ],
)
def test_bad_arguments_leave_the_labels(changes, message):
    labels = cu.full(3, 7, "int")
    arguments = {"input": cu.zeros((3, 2), "float32"), "rows": 3, "cols": 2, "eps": 1}
    arguments |= {"minSamples": 1, "labels": labels, "maxBytesPerChunk": 0, "verbose": 0}
    with pytest.raises(cu.ArgumentError, match=message):
        cu.ML.cumlSpDbscanFit(**arguments | changes)
    assert labels.tolist() == [7, 7, 7]


def test_a_capture_refuses_it():
    with pytest.raises(cu.UnsupportedError, match="cumlDpDbscanFit"), cu.capture():
        fit(np.zeros((1, 1)), 1, 1)


@pytest.mark.cpu_only
def test_the_sanitizer_is_silent():
    with cu.check("all"):
        check(np.random.default_rng(0).random((1500, 2), np.float32), 0.03, 5)


@pytest.mark.cpu_only
def test_it_suits_a_gpu_and_its_work_is_about_linear(reports):
    work = []
    for rows in (1024, 10240):
        check(np.random.default_rng(0).random((rows, 2), np.float32), 1.3 / rows**0.5, 5)
        work.append(sum(each.totals["instructions"] for each in reports.values()))
    assert work[1] < 16 * work[0]
    for name, waste in {"bound": 1, "find_cores": 1.1, "join_cores": 2, "label": 1.2}.items():
        ideal = reports[name].totals["global_load_ideal_sectors"]
        reports[name].assert_at_most(global_load_sectors=waste * ideal, local_bytes=0)
