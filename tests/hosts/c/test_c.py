import shutil
import subprocess

import pytest

from tests.hosts.conftest import require
from tests.hosts.languages import HERE, ROOT

pytestmark = pytest.mark.cpu_only

CLIENT = ROOT / "hosts" / "c"


def test_edge_cases_under_the_sanitizers(run, workplace, tmp_path):
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover", "-g", f"-I{CLIENT}"]
    sources = [HERE / "c" / "edges.c", CLIENT / "grkernel.c"]
    subprocess.run(["gcc", *flags, "-o", tmp_path / "edges", *sources], check=True)
    # The search for leaks needs ptrace, which a container may forbid.
    result = run([tmp_path / "edges"], workplace, ASAN_OPTIONS="detect_leaks=0")
    assert result.stdout == "done\n", result.stderr


def test_the_header_is_valid_cpp():
    require([] if shutil.which("g++") else ["g++"])
    flags = ["-std=c++11", "-Wall", "-Wpedantic", "-Werror", "-fsyntax-only", "-xc++"]
    subprocess.run(["g++", *flags, CLIENT / "grkernel.h"], check=True)
