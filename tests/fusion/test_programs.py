import pytest

from tests.fusion.programs import check_program


@pytest.mark.parametrize("seed", range(30))
def test_random_program(seed):
    check_program(seed)
