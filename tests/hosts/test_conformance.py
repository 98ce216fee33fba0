"""Every language prints what Python prints, on every device."""

import sys

import pytest

from tests.hosts import languages
from tests.hosts.languages import HERE, ROOT

# Worked out by hand. Error messages are compared with Python's.
EXPECTED = f"""\
sum 5050
launches -5 -5 5 3
view 3 5 500 800 500
rows 0 1 2 204 4 5
columns 0 2 4 202 3 5
wide {2**63 - 1 - 9007199254740993} {(2**64 - 3) >> 1}
copies 6 4101 0 {sum(range(1, 300_000)) + len(range(0, 300_000, 4099))}
host 1
kernel 2
host 3
function 4, result 8
bound -3
saxpy 6 18
devices 1 0 32
"""
ERRORS = [
    *("ArgumentError", "ArgumentError", "ArgumentError", "IndexError", "LaunchError"),
    *("ArgumentError", "SignatureError", "CompileError", "ArgumentError", "KernelFault"),
]


@pytest.fixture(scope="session")
def reference(run, workplace):
    result = run([sys.executable, "-u", HERE / "scenario.py", "conformance"], workplace)
    assert result.returncode == 0, result.stderr
    return result


def test_python_gives_the_expected_results(reference):
    assert reference.stdout.startswith(EXPECTED)
    assert "unchanged 6 3\n" in reference.stdout
    first_words = [line.partition(":")[0] for line in reference.stdout.splitlines()]
    assert [word for word in first_words if word.endswith(("Error", "Fault"))] == ERRORS


def test_conformance(scenario, reference, run, workplace):
    result = run([*scenario, "conformance"], workplace)
    assert result.returncode == 0, result.stderr
    assert result.stdout == reference.stdout
    warning = reference.stderr.partition("Warning: ")[2].splitlines()[0]
    assert " ".join(warning.split()) in " ".join(result.stderr.split())


@pytest.mark.cpu_only
def test_sample(language, program, run):
    suffix = languages.load(language).SUFFIX
    [source] = (ROOT / "samples" / language).glob(f"[Ss]axpy{suffix}")
    result = run(program(language, source))
    assert (result.stdout, result.returncode) == ("y[999] = 1999\n", 0), result.stderr


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("name", "fence", "printed"),
    [
        ("node", "javascript", "[ 0.5, 1, 1.5 ]"),
        ("ruby", "ruby", "[0.5, 1.0, 1.5]"),
        ("r", "r", "[1] 0.5 1.0 1.5"),
        ("java", "java", "[0.5, 1.0, 1.5]"),
        ("c", "c", "0.5 1 1.5"),
        ("rust", "rust", "1.0, 1.5]"),
    ],
)
def test_the_manuals_example(program, run, tmp_path, name, fence, printed):
    page = (ROOT / "docs" / "hosts.md").read_text("utf-8")
    source = tmp_path / f"example{languages.load(name).SUFFIX}"
    source.write_text(page.partition(f"```{fence}\n")[2].partition("```")[0])
    result = run(program(name, source))
    assert printed in result.stdout, result.stderr
