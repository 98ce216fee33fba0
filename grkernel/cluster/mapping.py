"""`map_chunks`: builds the Dask graph."""

from __future__ import annotations

import hashlib
import operator
import pickle
from typing import Any

import numpy as np

from grkernel.cluster.placeholders import axis_of
from grkernel.cluster.planning import make_plan, read_geometry
from grkernel.cluster.task import ChunkPlan, ChunkResult, DaskInput, run_chunk
from grkernel.cluster.tiling import ChunkedAxis, read_axes, tiled
from grkernel.entry_points import entry_point
from grkernel.errors import ArgumentError, UnsupportedError
from grkernel.runtime.kernels.documentation import short_name
from grkernel.runtime.kernels.kernel import Kernel
from grkernel.runtime.launches.launcher import Launcher
from grkernel.wording import describe


@entry_point
def map_chunks(
    kernel: Kernel,
    /,
    *arguments: Any,
    over: Any = None,
    grid: Any = None,
    block: Any = None,
    shared_bytes: int = 0,
    halo: Any = 0,
    boundary: Any = "none",
) -> Any:
    """Launch a kernel on each chunk of Dask arrays. Gives a lazy Dask array, or a tuple of them.

        y = map_chunks(square, x, chunk.out, chunk.size)

    The arguments are the kernel's. A Dask array stands for its chunk, `grkernel.chunk` has
    stand-ins for sizes and outputs, and anything else goes whole to every launch. The results are
    the outputs; with none, they are the Dask arrays that the kernel writes, as new arrays.

    `over`, or `grid` and `block`, give the threads; a 1-D chunk has one for each element. `halo`
    adds that many elements of its neighbours to each chunk. At the array's ends `boundary` gives
    them: "none", "reflect", "periodic", "nearest" or a number. Both may be given for each axis.

    Before `a b c`, the first four give nothing, `b a`, `b c` and `a a`. Values for each axis go in
    a tuple or a dict. Chunks that are thinner than the halo are merged.

    Several arrays line up at their first axes, so shape (n,) goes with (n, 3). The first of those
    with the most axes decides the chunks, and the others are rechunked. Chunks may be uneven, and
    empty ones are dropped.

    A module's variables go to the workers as they were at the call. Each worker has one copy, so a
    kernel that writes one is refused. So are `strided`, and an array or a texture inside a struct.
    """
    da = _dask_array()
    if not isinstance(kernel, Kernel):
        fix = "; pass its kernel, with grid= and block=" * isinstance(kernel, Launcher)
        raise ArgumentError(f"map_chunks: expected a kernel first, got {describe(kernel)}{fix}")
    arrays: list[Any] = []
    marked = list(arguments)
    for at, argument in enumerate(arguments):
        if isinstance(argument, da.Array):
            marked[at] = DaskInput(len(arrays), argument.ndim)
            arrays.append(argument)
    if not any(array.ndim for array in arrays):
        raise ArgumentError(
            f"{kernel.name}: map_chunks needs a Dask array among the arguments; make one with "
            "dask.array.from_array(x, chunks=...)"
        )
    axes = read_axes(arrays, halo, boundary)
    geometry = read_geometry(kernel.name, len(axes), over, grid, block, shared_bytes)
    plan = make_plan(kernel, marked, [array.dtype for array in arrays], geometry, axes)
    loaded, inputs = _as_key(plan), [tiled(array, axes) for array in arrays]
    names = repr([loaded.key, *(each.name for each in inputs)])
    # Each block of this array is a tuple, of a chunk's results.
    launches = da.map_blocks(
        run_chunk,
        loaded,
        *inputs,
        name=_key(plan, names.encode()),
        chunks=tuple(axis.chunks for axis in axes),
        meta=np.empty((0,) * len(axes), object),
    )
    results = [_assembled(launches, at, result, axes) for at, result in enumerate(plan.results)]
    return results[0] if len(results) == 1 else tuple(results)


def _dask_array() -> Any:
    try:
        import dask.array
    except ImportError as error:
        raise UnsupportedError(
            'map_chunks needs Dask; in a clone of grkernel, run: pip install ".[cluster]"'
        ) from error
    return dask.array


def _as_key(plan: ChunkPlan) -> Any:
    """Pickle at once, so that whole arrays and module variables keep their values at the call."""
    from dask.delayed import delayed

    data = pickle.dumps(plan, pickle.HIGHEST_PROTOCOL)
    return delayed(pickle.loads)(data, dask_key_name=f"load-{_key(plan, data)}")


def _key(plan: ChunkPlan, content: bytes) -> str:
    """Dask's dashboard shows the part before the hash."""
    return f"{short_name(plan.kernel.name)}-{hashlib.sha256(content).hexdigest()[:32]}"


def _assembled(
    launches: Any, number: int, result: ChunkResult, axes: tuple[ChunkedAxis, ...]
) -> Any:
    every = range(len(axes))
    followed = [axis_of(extent) for extent in result.shape]
    lacked = [at for at in every if at not in followed]
    labels = [len(axes) + at if axis is None else axis for at, axis in enumerate(followed)]
    parts = _dask_array().blockwise(
        operator.getitem,
        (*lacked, *labels),
        *(launches, tuple(every), number, None),
        new_axes={
            label: extent
            for label, extent in zip(labels, result.shape, strict=True)
            if label not in every
        },
        adjust_chunks=dict.fromkeys(lacked, 1),
        meta=np.empty((0,) * (len(lacked) + len(labels)), result.dtype),
        token="result",
    )
    if result.is_summed:
        return parts.sum(axis=tuple(range(len(lacked))), dtype=result.dtype)
    return parts[(0,) * len(lacked)]
