import re

import pytest

from tests.cli.child import python_module

TESTS = """
import pytest
import grkernel as cu

def test_fixture(device):
    assert cu.DeviceArray("int", 1).device == device

@pytest.mark.gpu
def test_marked():
    assert cu.device() != "cpu"

def test_race():
    source = "__global__ void k(int* a) { a[0] += threadIdx.x; }"
    cu.buildkernel(source)(1, 64)(cu.DeviceArray("int", 64))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "test_own.py").write_text(TESTS)
    (tmp_path / "conftest.py").write_text("pytest_plugins = ['grkernel.pytest_plugin']")

    def run_pytest(*words):
        env = {"PYTEST_ADDOPTS": None, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        result = python_module("pytest", "-v", "--strict-markers", "--color=no", *words, env=env)
        return dict(re.findall(r"::test_(\S+) ([A-Z]+) ", result.stdout)) or result.stderr

    return run_pytest


@pytest.mark.cpu_only
def test_the_switch_turns_the_race_checker_on(run):
    usual = {"fixture": "PASSED", "marked": "SKIPPED", "race": "PASSED"}
    assert run() == usual
    assert run("--grkernel-check", "test_own.py") == {**usual, "race": "FAILED"}


@pytest.mark.cpu_only
def test_a_missing_gpu_is_an_error_and_not_a_skip(run):
    assert "cuda:99" in run("--grkernel-device=cuda:99")


@pytest.mark.gpu_only
def test_several_devices(run):
    expected = dict.fromkeys(["fixture[cpu]", "fixture[cuda:0]", "marked", "race"], "PASSED")
    assert run("--grkernel-device=cpu,cuda") == expected
