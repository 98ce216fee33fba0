"""Kernels over the chunks of Dask arrays. Dask is imported when `map_chunks` is called."""

from grkernel.cluster.mapping import map_chunks
from grkernel.cluster.placeholders import chunk

__all__ = ["chunk", "map_chunks"]
