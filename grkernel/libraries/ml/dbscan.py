"""DBSCAN with cuML's arguments and scikit-learn's labels. `dbscan.cu` explains the method."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from grkernel.data.conversion import Misfit, checked_number
from grkernel.data.elements import DType
from grkernel.fusion.codegen.library import type_name
from grkernel.fusion.nest import ceiling
from grkernel.grcuda.namespace import BuiltIn
from grkernel.hal.scope import refuse_while_recording
from grkernel.libraries.routines import INT32, INT64, Call, Routine, Vector
from grkernel.libraries.shipped import shipped
from grkernel.runtime.arrays.array import DeviceArray, array, empty

BLOCK, TILE = 128, 32
_FLOAT: DType = np.dtype(np.float32)
_DOUBLE: DType = np.dtype(np.float64)


def _fit(dtype: DType, call: Call) -> None:
    """Clusters the rows of `input`. `labels` gets each one's cluster, from 0, or -1 for noise.

    `maxBytesPerChunk` and `verbose` have no effect; 0 will do.
    """
    refuse_while_recording(call.name)
    rows, cols = call.integer("rows"), call.integer("cols", 1)
    with call.checking("eps") as value:
        if not 0 < (eps := checked_number(value, _DOUBLE)) < math.inf:
            raise Misfit(f"expected a finite distance above 0, got {eps}")
    min_samples = call.integer("minSamples", 1)
    labels = call.vector("labels", INT32, rows, is_written=True)
    call.integer("maxBytesPerChunk", 0, np.dtype(np.uint64))
    if not isinstance(call.arguments["verbose"], bool):
        call.integer("verbose")
    with call.checking("input") as value:
        is_table = isinstance(value, (DeviceArray, np.ndarray)) and value.shape[1:] == (cols,)
        if is_table:  # Its rows are the points, however it is stored.
            call.arguments["input"] = value.ravel()
        points = call.vector("input", dtype, rows * cols)
        if rows:
            _cluster(points, rows, cols, eps, min_samples, labels)


def _cluster(
    points: Vector, rows: int, cols: int, eps: float, min_samples: int, labels: Vector
) -> None:
    dtype = points.dtype
    kernels = shipped("ml/dbscan.cu", REAL=type_name(dtype))
    tiles = ceiling(rows, TILE)
    groups = ceiling(tiles, TILE)

    def launch(kernel: str, threads: int, *arguments: Any) -> None:
        kernels[kernel](ceiling(threads, BLOCK), BLOCK)(*arguments)

    keys, first_bad = empty(rows, INT64), array([rows], INT32)
    launch("curve_keys", rows, points, rows, cols, eps, keys, first_bad)
    if first_bad[0] < rows:
        raise Misfit(f"row {first_bad[0]} has a NaN or an infinity")
    order = np.argsort(keys)
    del keys

    packed = empty((cols, tiles * TILE), dtype)
    ids, parents, roots, is_root = (empty(rows, INT32) for _ in range(4))
    launch("pack", tiles * TILE, points, rows, cols, order, packed, ids, parents)
    del order
    tile_boxes, group_boxes = (empty((2, cols, count), dtype) for count in (tiles, groups))
    launch("bound", cols * tiles * TILE, packed, 0, tiles * TILE, cols, tile_boxes)
    launch("bound", cols * groups * TILE, tile_boxes, cols * tiles, tiles, cols, group_boxes)

    space = packed, tile_boxes, group_boxes, rows, cols, *_thresholds(eps, cols, dtype)
    cores = empty(tiles, np.uint32)
    launch("find_cores", tiles * TILE, space, min_samples, cores)
    launch("join_cores", tiles * TILE, space, cores, ids, parents)
    launch("find_roots", rows, rows, cores, ids, parents, roots, is_root)
    ranks = np.cumsum(is_root, dtype=INT32)
    launch("label", tiles * TILE, space, cores, ids, roots, ranks, labels)


def _thresholds(eps: float, cols: int, dtype: DType) -> tuple[float, float, float]:
    """`eps` squared, and bounds around it that rounding, underflow and overflow cannot cross."""
    limits, square = np.finfo(dtype), eps * eps
    error = (cols + 4) * (square * float(limits.eps) + float(limits.tiny))
    largest = float(limits.max) / 2
    if square + error > largest:
        return square, -1, math.inf
    return square, square - error, square + error


ML = BuiltIn("ML")
# grCUDA's manual calls the second by the third name.
for _name, _dtype in {"Sp": _FLOAT, "Dp": _DOUBLE, "Db": _DOUBLE}.items():
    Routine(
        ML,
        f"cuml{_name}DbscanFit",
        "input, rows, cols, eps, minSamples, labels, maxBytesPerChunk, verbose",
        partial(_fit, _dtype),
    )
