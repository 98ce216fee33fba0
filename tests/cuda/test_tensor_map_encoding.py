"""Our rules for a tensor map, against the driver's."""

import random

import pytest

import grkernel as cu
from grkernel.hal.tensor_maps import TensorMapFormat

pytestmark = pytest.mark.gpu_only


def random_format(rng):
    """Each field is usually right, and otherwise just past a limit."""

    def pick(right, wrong, count):
        return tuple(rng.choice(wrong if rng.random() < 0.04 else right) for _ in range(count))

    rank = rng.randint(1, 5)
    return TensorMapFormat(
        rng.randrange(13),
        pick([1, 7, 2**31], [0, 2**31 + 1], rank),
        pick([0, 32, 48, 2**40 - 32], [8, 2**40], rank - 1),
        pick([2, 4, 16, 32, 256], [0, 257], 1) + pick([1, 3], [0, 257], rank - 1),
        pick([1, 2, 8], [0, 9], rank),
        rng.choice([0, 0, 0, 1, 2]),
        rng.randrange(4),
        rng.randrange(4),
        rng.random() < 0.2,
    )


def test_they_agree(hopper, device_kind):
    rng, array, verdicts = random.Random(0), cu.zeros(64, "uint8"), []
    for format in (random_format(rng) for _ in range(500)):
        problem = next(format.problems(lambda field, dimension: field), None)
        try:
            hopper._device.encode_tensor_map(format, array.pointer)
        except cu.DeviceError:
            assert problem, format
        else:  # A real driver may take more than its header says.
            assert not problem or device_kind == "cuda", format
        verdicts.append(problem is None)
    assert 50 < sum(verdicts) < 450
