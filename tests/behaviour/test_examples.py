"""The samples, and the Python blocks in the docs, run as they are written."""

import re
from pathlib import Path

import pytest

from tests.toolchain import nvcc

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SAMPLES = sorted(str(path.relative_to(ROOT / "samples")) for path in ROOT.glob("samples/**/*.py"))
END_OF_BLOCK = "\x1e"


def python_blocks(page):
    """Each block, and the `output` block after it, if there is one."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```output\n(.*?)^```)?"
    text = page.read_text("utf-8")
    blocks = re.findall(pattern, text, re.MULTILINE | re.DOTALL)
    assert sum(bool(output) for _, output in blocks) == text.count("```output")
    return blocks


# The examples of programs.md need nvcc, and run in tests/programs.
PAGES_TO_RUN = [page for page in PAGES if python_blocks(page) and page.name != "programs.md"]
# The examples for which it matters most that a device is a GPU.
ON_EVERY_DRIVER = re.compile(r"README|0[1-4]_[bsg]|devices|graphs|interop|streams")


def case(value, name):
    marks = () if ON_EVERY_DRIVER.match(name) else pytest.mark.simulated_once
    return pytest.param(value, id=name, marks=marks)


def run_sample(run_python, name, *arguments):
    path = str(ROOT / "samples" / name)
    return run_python(f"""
        import runpy, sys
        sys.argv = {[path, *map(str, arguments)]!r}
        runpy.run_path({path!r}, run_name="__main__")
    """)


@pytest.mark.parametrize("name", [case(name, name) for name in SAMPLES])
def test_sample(name, run_python):
    result = run_sample(run_python, name)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout


def test_binding_sample_takes_a_cubin_from_nvcc(run_python, tmp_path):
    source = (ROOT / "samples" / "transpose.cu").read_text()
    cubin = nvcc(source, tmp_path / "own.cubin", "--cubin", "-lineinfo")
    result = run_sample(run_python, "02_bind_kernel.py", cubin)
    assert "own.cubin" in result.stdout
    assert "equals NumPy's" in result.stdout


@pytest.mark.parametrize("page", [case(page, page.name) for page in PAGES_TO_RUN])
def test_page(page, run_python):
    """In an `output` block, `...` stands for any text."""
    codes, outputs = zip(*python_blocks(page), strict=True)
    result = run_python(f"print(end={END_OF_BLOCK!r}, flush=True)\n".join(codes))
    assert result.returncode == 0, result.stderr
    if any(outputs):
        for shown, printed in zip(outputs, result.stdout.split(END_OF_BLOCK), strict=True):
            pattern = ".*".join(map(re.escape, shown.split("...")))
            assert not shown or re.fullmatch(pattern, printed, re.DOTALL), printed


def without_code_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if not (anchor and target.exists()):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", without_code_blocks(target), re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.cpu_only
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", without_code_blocks(page))
    links = re.findall(r"\]\((?!https?:)([^)]+)", prose)
    assert [link for link in links if not leads_somewhere(page, link)] == []
