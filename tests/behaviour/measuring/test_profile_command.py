import json

import pytest

SCRIPT = """
import os, sys
import grkernel as cu
inc = cu.buildkernel("__global__ void inc(int* a) { a[threadIdx.x] += 1; }")
a = cu.DeviceArray("int", 32)
for _ in range(int(sys.argv[1])):
    inc(1, 32)(a)
os.chdir("..")
print(a[0], sys.argv[2])
sys.exit(3)
"""


@pytest.fixture
def command(run_python, tmp_path):
    (tmp_path / "count.py").write_text(SCRIPT)

    def run(*words):
        return run_python(f"""
            import os, sys
            from grkernel.cli.main import main
            os.chdir({str(tmp_path)!r})
            sys.exit(main({["profile", *words]!r}))
        """)

    return run


def test_a_script_is_run_and_tabulated(command, tmp_path):
    result = command("--trace", "trace.json", "count.py", "7", "--json")
    assert (result.returncode, result.stderr) == (3, "")
    assert result.stdout.startswith("7 --json\n")
    assert "Launches: 7 in" in result.stdout
    assert "count.py:7" in result.stdout
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(e.get("cat") == "launch" and e["pid"] == 1 for e in events) == 7


def test_without_a_script_the_device_is_measured(command, device_kind):
    result = command(*["--json"] * (device_kind != "cpu"))
    assert (result.returncode, result.stderr) == (0, "")
    for text in ("cache hit", "create and drop", "upload", "launches, direct", "replayed"):
        assert text in result.stdout
    if device_kind != "cpu":
        assert all(cost["seconds"] > 0 for cost in json.loads(result.stdout)["costs"])


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.py"], "no such file"),
        (["--trace", "count.py"], "needs a script"),
        (["--trace", "count.py", "count.py"], "would overwrite"),
        (["--trace", "no/trace.json", "count.py"], "cannot write"),
    ],
)
def test_mistakes_are_refused_before_the_script_runs(command, tmp_path, words, message):
    result = command(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert (tmp_path / "count.py").read_text() == SCRIPT
