from types import SimpleNamespace

import numpy as np
import pytest

import grkernel as cu
from grkernel import Map


def gather(*values):
    return values


def test_parameters_come_in_the_order_of_first_mention():
    wrapper = Map(gather, Map.arg("b")[1], Map.arg("a").x.map(str), Map.arg("b")[0], "a note")
    assert wrapper([5, 6], SimpleNamespace(x=7)) == (6, "7", 5)
    assert wrapper.__doc__ == "a note"
    assert cu.map is Map
    with pytest.raises(cu.ArgumentError, match=r"2 arguments \(b, a\), got 1"):
        wrapper([5, 6])


def test_a_value_is_made_once_in_each_call_and_can_be_returned():
    out = Map.value("out", lambda n: [0] * n, Map.size(Map.arg("x")))
    wrapper = Map.ret(Map.value("out"))(list.append, out, Map.size(Map.value("out")))
    assert [wrapper("ab"), wrapper("a")] == [[0, 0, 2], [0, 1]]
    assert Map.ret(Map.value("return")[0])(gather, Map.arg("x"))(4) == 4


@pytest.mark.parametrize(
    "records",
    [
        [SimpleNamespace(count=1), SimpleNamespace(count=2)],
        ({"count": 1}, {"count": 2}),
        SimpleNamespace(count=[1, 2]),
        {"count": [1, 2]},
        np.array([(1,), (2,)], [("count", "i4")]),
    ],
)
def test_shredding_gives_columns_of_any_layout(records):
    column = Map.arg("records").shred().count
    array, size = Map(gather, column.map(cu.DeviceArray.map("int")), Map.size(column))(records)
    assert (array.tolist(), size) == ([1, 2], 2)


def test_a_column_is_lazy_and_read_only():
    records = [SimpleNamespace(x=1), SimpleNamespace()]
    column = cu.shred(records).x
    records[0].x = 5
    assert (column[0], len(column), list(column[:1])) == (5, 2, [5])
    with pytest.raises(cu.ArgumentError, match="no member 'x'"):
        column[1]
    with pytest.raises(TypeError):
        column[0] = 1


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda: Map(5), "expected a function"),
        (lambda: Map(gather, 5), "expected a spec"),
        (lambda: Map.arg(0), "expected a name"),
        (lambda: Map(gather, Map.value("late"))(), "before it is made"),
        (
            lambda: Map(gather, Map.size(Map.arg("a"), Map.arg("b").y))([1], {"y": []}),
            r"arg\('a'\): 1, arg\('b'\).y: 0",
        ),
    ],
)
def test_misuse(misuse, words):
    with pytest.raises(cu.ArgumentError, match=words):
        misuse()
