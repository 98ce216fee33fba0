"""When a fused function is traced again, and when its plan is used again."""

import functools
import types

import numpy as np
import pytest

import grkernel as cu
from tests.fusion.oracle import assert_same, sample

X = sample((4, 6))


def fused_and_traces(function):
    traces = []
    return cu.fuse(lambda *arguments: traces.append(1) or function(*arguments)), traces


@pytest.mark.parametrize("order", "CF")
def test_elementwise_work_is_traced_once_for_a_type_and_rank(order):
    def blend(x, y, weight, by):
        x = x * by
        x += weight
        return np.where(x > y, x, y).clip(-2, 3), x.astype("int8")

    fused, traces = fused_and_traces(blend)
    for at, shape in enumerate([(3, 5), (1, 2), (700, 3), (2, 1), (3, 5)]):
        arrays = sample(shape), sample(shape, seed=1), sample(())
        results = fused(*[cu.array(each, order=order) for each in arrays], at / 2)
        for pair in zip(results, blend(*arrays, at / 2), strict=True):
            assert_same(*pair)
    assert len(traces) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x / len(x),
        lambda x: x / x.size,
        lambda x: x / np.shape(x)[0],
        lambda x: x / (x + 1).nbytes,
        lambda x: x[:4] / 2,
        lambda x: x[::-1] / 2,
        lambda x: x / x[0],
        lambda x: x.sum(keepdims=True),
        lambda x: np.full(4, 1, np.float32, like=x),
    ],
)
def test_work_that_depends_on_a_size_is_traced_for_each(function):
    fused = cu.fuse(function)
    for size in (4, 7):
        x = np.arange(1, size + 1, dtype=np.float32)
        assert_same(fused(x), function(x))


def test_a_plan_for_any_size_is_not_used_for_other_layouts():
    fused, a = cu.fuse(lambda x, y: x - y), cu.array(X)
    for first, second in [
        (np.s_[:2], np.s_[2:]),
        (np.s_[:1], np.s_[1:]),
        (np.s_[:, :3], np.s_[:, 3:]),
        (np.s_[:0], np.s_[4:]),
        (np.s_[1:], np.s_[:-1]),
    ]:
        assert_same(fused(a[first], a[second]), X[first] - X[second])
    for outside in (a[0], cu.indices(6, "float")[0]):
        shifted = cu.fuse(functools.partial(np.add, outside))
        shifted(X[0])
        with pytest.raises(ValueError, match="broadcast"):
            shifted(X[0, :5])


PROGRAM = """
scale, weights, settings, layers = 2, array(1), Namespace(gain=1.5), [{"w": array(2)}]

def helper(x):
    return x * scale

class Model:
    shared = 1

    def __init__(self):
        self.own, self.steps = array(3), 0

    @property
    def both(self):
        return self.shared * self.own

    def __call__(self, x):
        return x * self.both

def closure(factor):
    def change(value):
        nonlocal factor
        factor = value
    return (lambda x: x * factor), change

model, (inner, change) = Model(), closure(1)

def function(x):
    traces.append(1)
    return inner(model(helper(x * weights))) * settings.gain * sum(each["w"] for each in layers)
"""


def test_names_that_are_assigned_again_are_read_again():
    names = {"array": lambda n: cu.array([n], "float"), "Namespace": types.SimpleNamespace}
    exec(PROGRAM, names)
    names["traces"] = traces = []
    fused, x = cu.fuse(names["function"]), cu.array(X)
    for statement, new_traces in [
        ("pass", 1),
        ("scale = 3", 1),
        ("weights = weights + 1", 1),
        ("settings.gain = 2.5", 1),
        ("layers[0]['w'] = array(5)", 1),
        ("layers.append({'w': array(1)})", 1),
        ("model.own = array(4)", 1),
        ("Model.shared = 2", 1),
        ("change(7)", 1),
        ("def helper(x): return x * 5", 1),
        ("weights += 1; model.steps += 1; settings.gain = float('2.5'); unrelated = 1", 0),
    ]:
        exec(statement, names)
        traces.clear()
        result, _ = fused(x), fused(x)
        assert len(traces) == new_traces, statement
        assert_same(result, names["function"](x).numpy(), statement)


def test_a_method_sees_its_objects_new_attributes():
    class Layer:
        @cu.fuse
        def apply(self, x):
            return x * self.gain

    layer = Layer()
    for layer.gain in (2.0, 3.0):
        assert_same(layer.apply(X), X * layer.gain)
