"""Capturing, replaying, rebinding and drawing."""

import ctypes
import gc
from xml.etree import ElementTree

import numpy as np
import pytest

import grkernel as cu
from grkernel.runtime.graphs import drawing
from tests.cuda.kernels import SOURCE


@pytest.fixture(scope="module")
def m():
    return cu.buildmodule(SOURCE)


def ints(*values):
    return cu.array(values, "int")


def edges(graph):
    return [node.dependencies for node in graph.nodes]


def test_a_capture_runs_nothing_and_each_replay_runs_it_all(m):
    a, b, launch = ints(1, 2), ints(0, 0), m.add(1, 2)
    launch(a, 1)(a, -1)
    before = m.add.launchCount
    with cu.capture() as graph:
        launch(a, 10)
        m.add.over(0)(a, 1000)
        m.copy(1, 2)(a, b)
    assert (a.tolist(), b.tolist(), m.add.launchCount) == ([1, 2], [0, 0], before)
    graph()()(cu.Stream())()
    assert (b.tolist(), m.add.launchCount) == ([41, 42], before + 8)


def test_host_writes_and_launches_between_replays_are_seen(m):
    a, b = ints(0), ints(0)
    with cu.capture() as graph:
        m.copy(1, 1)(a, b)
    for value in range(4):
        a[0] = value
        assert graph() is graph
        assert b[0] == value
        graph()()
        m.add(1, 1)(a, 10)
        graph()
        assert b[0] == value + 10


def test_copies_and_stores_are_recorded(m):
    a, b = ints(1, 2, 3), ints(0, 0, 0)
    for _ in range(3):
        b[0] = b[1]  # This opens the quick paths for elements.
    with cu.capture() as graph:
        b[...] = a
        b[0] = 7
        m.add(1, 3)(b, 10)
        c = b.copy()
        b[:] = 0
    assert (b.tolist(), c.tolist()) == ([0] * 3, [0] * 3)
    a[2] = 5
    graph()
    assert (b.tolist(), c.tolist()) == ([0] * 3, [17, 12, 15])


def test_a_copy_that_overlaps_itself_is_replayed():
    a = ints(1, 2, 3, 4)
    with cu.capture() as graph:
        a[1:] = a[:-1]
    graph()()
    assert a.tolist() == [1, 1, 1, 2]


def test_a_graph_keeps_its_arrays_and_kernels_alive():
    out = ints(0)
    with cu.capture() as graph:
        cu.buildmodule(SOURCE).copy(1, 1)(ints(9), out)
    gc.collect()
    ints(-1)
    graph()
    del graph
    gc.collect()
    assert out[0] == 9


def test_numpy_arguments_and_lent_arrays_are_read_at_each_replay(m):
    host, a = np.zeros(1, np.int32), ints(0)
    with cu.capture() as graph:
        m.copy(1, 1)(host, a)
    with cu.capture() as adding:
        m.add(1, 1)(a, 1)
    for host[0] in (3, 4):
        graph()
        with a.view() as lent:
            adding()
            assert lent[0] == host[0] + 1


def test_variables_and_structs_take_part():
    module = cu.buildmodule("""
        struct Pair { int x, y; };
        __device__ int total;
        __global__ void add(Pair p) { total += p.x * p.y; }
        template <int N> __global__ void scale() { total *= N; }""")

    class Pair(ctypes.Structure):
        _fields_ = (("x", ctypes.c_int), ("y", ctypes.c_int))

    pair, total = Pair(2, 3), module.symbol("total", "int")
    with cu.capture() as inner:
        module.add(1, 1)(pair)
    with cu.capture() as outer:
        inner()
        module["scale<10>"](1, 1)()
    pair.x = 0
    for graph, expected in ((inner, 7), (inner, 7), (outer, 70), (inner, 7)):
        total[0] = 1
        graph()
        assert total[0] == expected


def test_arrays_come_back_from_another_device(m):
    a = ints(0)
    with cu.capture() as graph:
        m.add(1, 1)(a, 1)
    for _ in range(2):
        graph()()()
        with cu.device("cpu"):
            m.add(1, 1)(a, 10)
    assert a[0] == 26


def test_edges_follow_ranges_and_leave_out_what_is_implied(m):
    a, left, right = ints(*range(4)), ints(0, 0), ints(0, 0)
    with cu.capture() as graph:
        m.add(1, 2)(a[:2], 1)
        m.add(1, 2)(a[2:], 1)
        m.copy(1, 2)(a[1:3], left)
        m.copy(1, 2)(a[:2], right)
        m.add(1, 4)(a, 1)
    assert edges(graph) == [(), (), (0, 1), (0,), (2, 3)]
    graph()
    assert (left.tolist(), right.tolist()) == ([2, 3], [1, 2])


def test_a_raw_address_is_ordered_with_its_array(m):
    a, b = ints(0), ints(0)
    with cu.capture() as graph:
        m.store_at(1, 1)(a.pointer, 5)
        m.copy(1, 1)(a, b)
    assert edges(graph) == [(), (0,)]
    graph()
    assert b[0] == 5


def test_scalars_are_rebound_everywhere_or_in_one_node(m):
    a, b = ints(0), ints(0)
    with cu.capture() as graph:
        m.add(1, 1)(a, 1)
        m.add(1, 1)(b, 2)
    graph()()()
    graph.rebind(amount=10)()
    graph.nodes[1].rebind(amount=100)
    graph()
    assert (a[0], b[0]) == (23, 116)


def test_arrays_are_rebound_with_their_views_and_edges(m):
    a, b, c = ints(1, 2), ints(10, 20), ints(0, 0)
    with cu.capture() as graph:
        m.add(1, 1)(a[1:], 1)
        c[...] = b
    graph()()
    graph.rebind({a: b, b: a})()
    assert (a.tolist(), b.tolist(), c.tolist()) == ([1, 4], [10, 21], [1, 4])
    graph.nodes[0].rebind(a=a)
    assert edges(graph) == [(), (0,)]
    graph()
    assert c.tolist() == [2, 4]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda a: ({}, {"amont": 1}), "the names are a, amount"),
        (lambda a: ({}, {"amount": 2**31}), "whole number"),
        (lambda a: ({a: ints(0)}, {"amount": 0.5}), "whole number"),
        (lambda a: ({a: ints(0, 0)}, {}), r"shape \(1,\)"),
        (lambda a: ({a: cu.DeviceArray("float", 1)}, {}), "int32"),
        (lambda a: ({ints(0): a}, {"amount": 5}), "not used"),
        (lambda a: (a, {}), "old array: new array"),
    ],
)
def test_a_refused_rebinding_changes_nothing(m, change, words):
    a = ints(0)
    with cu.capture() as graph:
        m.add(1, 1)(a, 1)
    arrays, values = change(a)
    with pytest.raises(cu.ArgumentError, match=words):
        graph.rebind(arrays, **values)
    graph()
    assert a[0] == 1


@pytest.mark.parametrize(
    "action",
    [
        lambda a: a[0],
        list,
        np.asarray,
        cu.array,
        lambda a: a.view().__enter__(),
        lambda a: a.__dlpack__(),
        lambda a: a.__setitem__(np.s_[::2], 1),
        lambda a: cu.synchronize(),
        lambda a: cu.Stream().synchronize(),
        lambda a: cu.capture().__enter__(),
    ],
)
def test_what_needs_results_is_refused_inside_a_capture(action):
    a = ints(1, 2, 3)
    assert a[0] + a[0] == 2
    with pytest.raises(cu.UnsupportedError, match="capture"), cu.capture() as graph:
        action(a)
    with pytest.raises(cu.UnsupportedError, match="incomplete"):
        graph()
    assert a.tolist() == [1, 2, 3]


def test_a_freed_array_stops_a_replay(m):
    a, b = ints(0), ints(0)
    with cu.capture() as graph:
        m.add(1, 1)(b, 1)
        m.add(1, 1)(a, 1)
    graph()()
    a.free()
    with pytest.raises(cu.ArgumentError, match="freed"):
        graph()
    assert b[0] == 2


def test_an_empty_graph_replays_and_draws():
    with cu.capture() as graph:
        pass
    assert graph().nodes == ()
    assert ElementTree.fromstring(graph._repr_svg_()).tag.endswith("svg")


def test_a_graph_draws_its_nodes_and_edges(m):
    a = ints(0)
    with cu.capture() as graph:
        m.add(1, 1)(a, 1)
        a.copy()
    assert "n0 -> n1;" in graph.to_dot()
    picture = ElementTree.fromstring(graph._repr_svg_())
    assert {"0: add", "1: copy"} <= set(picture.itertext())


def test_names_stay_text_in_drawings():
    name = 'f<a&b, "\\">'
    assert list(ElementTree.fromstring(drawing.svg([name], [()])).itertext()) == [f"0: {name}"]
    assert r'[label="0: f<a&amp;b, \"\\\">"]' in drawing.dot([name], [()])
