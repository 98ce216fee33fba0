"""The blocks that `over` picks."""

import math
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import grkernel as cu
from grkernel.runtime.launches.configuration import Coverage, configure
from tests.runtime.fakes import CountingDevice

DEVICE = CountingDevice()


def function(most_threads=1024, required_block=None, occupancy=lambda threads, _: 2048 // threads):
    return SimpleNamespace(
        static_shared_bytes=0,
        shared_bytes_limit=48 << 10,
        max_threads_per_block=most_threads,
        required_block=required_block,
        required_cluster=None,
        needs_cluster=False,
        occupancy=occupancy,
    )


@given(
    st.tuples(st.integers(1, 10**9), st.integers(1, 200_000), st.integers(1, 200_000)),
    st.sampled_from([16, 96, 128, 1024]),
)
def test_the_grid_covers_the_threads_with_no_block_to_spare(threads, most_threads):
    grid, block, *_ = configure(Coverage(threads, 0), "k", DEVICE, function(most_threads))
    assert math.prod(block) <= most_threads
    for count, blocks, side in zip(threads, grid, block, strict=True):
        assert (blocks - 1) * side < count <= blocks * side


@pytest.mark.parametrize("threads", [(1, 1, 1), (100, 1, 1), (3, 5, 1), (1, 1000, 1), (9, 9, 9)])
def test_blocks_are_whole_warps(threads):
    assert math.prod(configure(Coverage(threads, 0), "k", DEVICE, function()).block) % 32 == 0


def test_a_required_block_is_used():
    settled = configure(Coverage((100, 1, 1), 0), "k", DEVICE, function(required_block=(48, 1, 1)))
    assert settled[:2] == ((3, 1, 1), (48, 1, 1))


def test_more_than_a_grid_can_hold_is_refused():
    with pytest.raises(cu.LaunchError, match=r"along y.*65535"):
        configure(Coverage((1, 10**9, 1), 0), "k", DEVICE, function())


def test_a_smaller_block_is_chosen_where_it_keeps_more_threads_resident():
    # Registers for 384 threads hold one block of 256, or three of 128.
    hungry = function(occupancy=lambda threads, _: 384 // threads)
    assert configure(Coverage((10_000, 1, 1), 0), "k", DEVICE, hungry).block == (128, 1, 1)
