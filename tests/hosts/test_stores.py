"""A client's cached stores and loads give Python's results, at the limits of every type.

A language's `stores.SUFFIX` reads lines of a type, a kind and a value: `i` with digits, or `d` with
a double's bits. It stores each, and prints `refused`, or the element from its cache and from a
fresh page, in the same notation.
"""

import random
import struct

import pytest

import grkernel as cu
from grkernel.bridge.memory import PLAIN_TYPES
from tests.hosts import languages
from tests.hosts.languages import HERE

pytestmark = pytest.mark.cpu_only

BITS = (0, 7, 8, 15, 16, 31, 32, 53, 63, 64)
EDGES = [sign * 2**bits + by for sign in (1, -1) for bits in BITS for by in (-1, 0, 1)]
REALS = [0.1, -2.5, 3.0, -0.0, 3.2e38, 3.5e38, 1e-40, -1e-50, 1e300, float("inf"), float("nan")]


def roundings():
    """Halfway between two floats, and just beside that."""
    rng = random.Random(8)
    for _ in range(40):
        tie = (rng.randrange(2**23, 2**24) + 0.5) * 2.0 ** rng.randrange(-155, 100)
        yield from (tie, -tie, tie * (1 + 2**-52), tie * (1 - 2**-52))


def written(value):
    return struct.pack(">d", value).hex() if type(value) is float else str(int(value))


def outcome(dtype, value):
    array = cu.DeviceArray(dtype, 1)
    try:
        array[0] = value
    except cu.ArgumentError:
        return "refused"
    return f"{written(array[0])} {written(array[0])}"


@pytest.mark.parametrize("name", [path.parent.name for path in sorted(HERE.glob("*/stores.*"))])
def test_stores_give_pythons_results(program, run, tmp_path, name):
    cases = [(dtype, value) for dtype in sorted(PLAIN_TYPES) for value in EDGES + REALS]
    cases += [("float32", value) for value in roundings()]
    lines = [f"{dtype} {'id'[type(value) is float]} {written(value)}" for dtype, value in cases]
    (tmp_path / "stores.txt").write_text("\n".join(lines) + "\n")
    result = run(program(name, HERE / name / f"stores{languages.load(name).SUFFIX}"), tmp_path)
    assert result.returncode == 0, result.stderr
    results = dict(zip(lines, result.stdout.splitlines(), strict=True))
    assert results == {line: outcome(*case) for line, case in zip(lines, cases, strict=True)}
