import inspect
import pickle
import re
from pathlib import Path

import pytest

import grkernel as cu
from tests.project.surface import PINNED, surface

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture(scope="module")
def now():
    return set(surface())


def test_nothing_that_was_released_has_gone_or_changed(now):
    """A new parameter with a default is no break: pin the surface again."""
    assert sorted(set(PINNED.read_text().splitlines()) - now) == []


def test_nothing_has_become_public_by_accident(now):
    assert sorted(now.difference(PINNED.read_text().splitlines())) == []


def test_public_functions_are_pickled_by_their_public_names():
    functions = filter(inspect.isfunction, (getattr(cu, name) for name in dir(cu)))
    assert [each for each in functions if b"grkernel." in pickle.dumps(each)] == []


def test_the_reference_has_every_exported_name():
    words = set(re.findall(r"\w+", " ".join(re.findall("`.*?`", (DOCS / "api.md").read_text()))))
    assert sorted(set(cu.__all__) - words) == []
