import inspect
import json
import threading
import uuid
from collections import defaultdict

import numpy as np
import pytest

import grkernel as cu
from grkernel.measuring import observing, records


def this_line():
    return inspect.currentframe().f_back.f_lineno


def of_kind(profile, kind):
    return [event for event in profile.events if event.kind == kind]


def test_launches_and_replays_inside_the_block_are_listed_with_their_lines(module):
    a, launcher = cu.DeviceArray("int", 32), module.inc(1, 32)
    with cu.capture() as graph:
        launcher(a, 32)
    for _ in range(3):  # Both have reached their quickest paths.
        launcher(a, 32)
        graph()
    quick = type(launcher).__call__
    with cu.profile() as profile:
        line = this_line()
        launcher(a, 32)
        graph()
        with cu.Stream():
            launcher(a, 32)
        with pytest.raises(cu.ArgumentError):
            launcher(a, "many")
    launcher(a, 32)
    assert [(e.kind, e.name, e.device, e.file, e.line - line) for e in profile.events] == [
        ("launch", "inc", cu.device(), __file__, 1),
        ("graph", "inc", cu.device(), __file__, 2),
        ("launch", "inc", cu.device(), __file__, 4),
    ]
    assert a[0] == 10
    assert type(launcher).__call__ is quick
    assert f"test_profile.py:{line + 1}  grid 1, block 32" in str(profile)


def test_a_launch_has_the_kernels_own_time(module):
    a, rounds = cu.DeviceArray("uint32", 1), 5_000_000
    with cu.profile() as profile:
        module.spin(1, 1)(a, rounds)
    (launch,) = of_kind(profile, "launch")
    assert rounds * 0.2e-9 < launch.seconds < profile.seconds


def test_compiles_are_told_from_cache_hits_and_are_no_part_of_the_launch(device_kind):
    source = f"__global__ void fresh(long long* a) {{ *a = {uuid.uuid4().int % 2**60}; }}"
    steps = []
    for _ in range(2):
        with cu.profile() as profile:
            cu.buildkernel(source)(1, 1)(cu.DeviceArray("int64", 1))
        steps.append([event.detail for event in of_kind(profile, "compile")])
        if device_kind == "cpu":
            assert sum(event.seconds for event in profile.events) < profile.seconds
        assert [event.nbytes for event in of_kind(profile, "allocation")] == [8]
    assert [each[:2] for each in steps] == [["NVRTC", "load"], ["NVRTC, cache hit", "load"]]
    if device_kind == "cpu":
        assert [each[2:] for each in steps] == [["CPU translation"], ["CPU translation, cache hit"]]


@pytest.mark.gpu_only
def test_each_transfer_has_its_cause(module):
    inc = module.inc(1, 32)
    with cu.profile() as profile:
        line = this_line()
        a = cu.array(range(32), "int")
        a[0] = 5
        inc(a, 32)
        assert a[0] == 6
        inc(np.zeros(8, np.int32), 8)
        b = a.copy()
        np.asarray(b)
        cu.Texture(np.zeros(4, np.float32))
        with cu.device("cpu"):
            inc(b.copy(), 32)
    assert [(e.line - line, e.name, e.nbytes, e.detail) for e in of_kind(profile, "transfer")] == [
        (1, "upload", 128, "host write, by array()"),
        (2, "download", 128, "old contents for a host write, by a[...] = value"),
        (3, "upload", 128, "earlier host writes, for inc"),
        (4, "download", 128, "host read, by a[...]"),
        (5, "upload", 32, "host array as argument, for inc"),
        (5, "download", 32, "host array as argument, for inc"),
        (6, "copy", 128, "copy between arrays, by copy()"),
        (7, "download", 128, "host read, by conversion to NumPy"),
        (8, "upload", 16, "host write, by Texture()"),
        (10, "copy", 128, "copy between arrays, by copy()"),
        (10, "download", 128, "move between devices, for inc"),
    ]


@pytest.mark.sim_only
def test_the_bytes_are_those_that_the_driver_moved_with_or_without_a_profile(module):
    from tests.simulator.machine import machine

    def program():
        machine.transfers.clear()
        a = cu.array(np.arange(3_000_000), "int")
        for index in (0, 2_000_000, 17):
            module.inc(1, 32)(a, 32)
            module.inc(1, 32)(a, 32)
            a[index] += 1
        a.numpy()
        return dict(machine.transfers)

    unobserved = program()
    with cu.profile() as profile:
        assert program() == unobserved
    moved = sum(value for name, value in unobserved.items() if "bytes" in name)
    assert sum(event.nbytes for event in of_kind(profile, "transfer")) == moved


def test_threads_nesting_and_a_long_run(module, monkeypatch):
    monkeypatch.setattr(observing, "BACKLOG", 8)
    monkeypatch.setattr(records, "MOST_EVENTS", 50)
    arrays = [cu.DeviceArray("int", 32) for _ in range(3)]

    def work(a):
        for _ in range(20):
            module.inc(1, 32)(a, 32)

    with cu.profile() as outer:
        threads = [threading.Thread(target=work, args=(a,)) for a in arrays]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with cu.profile() as inner:
            work(arrays[0])
        assert "Launches: 80 in" in str(outer)
        work(arrays[0])
    assert "Launches: 100 in" in str(outer)
    assert "the trace has the first" in str(outer)
    assert (len(outer.events), len(inner.events)) == (50, 20)
    assert [a[0] for a in arrays] == [60, 20, 20]


def test_the_trace_follows_the_format(module, tmp_path, device_kind):
    with cu.profile() as profile:
        for a in (cu.DeviceArray("int", 32), np.zeros(32, np.int32)) * 3:
            module.inc(1, 32)(a, 32)
    profile.export(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    named = {(e["pid"], e["tid"]) for e in events if e["name"] == "thread_name"}
    rows = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            rows[event["pid"], event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    assert set(rows) == named
    for slices in rows.values():  # They nest, in microseconds within the profile.
        for start, end in slices:
            assert 0 <= start <= end <= profile.seconds * 1e6
            assert not any(start < other < end - 1e-4 < last - 2e-4 for other, last in slices)
    calls = [e for e in events if e.get("cat") == "launch" and e["pid"] == 1]
    assert [e["name"] for e in calls] == ["inc"] * 6
    starts, ends = ({e["id"]: e["ts"] for e in events if e["ph"] == end} for end in "sf")
    assert len(starts) == len(ends) == (0 if device_kind == "cpu" else 6)
    assert all(starts[arrow] <= ends[arrow] + 0.01 for arrow in starts)


def test_names_stay_text(module):
    code = compile("inc(1, 32)(a, 32)", "<script>\x1b[2J", "exec")
    with cu.profile() as profile:
        exec(code, {"inc": module.inc, "a": cu.DeviceArray("int", 32), "__name__": "user"})
    assert "<script>\\x1b[2J:1" in str(profile)
    assert "&lt;script&gt;" in profile._repr_html_()


@pytest.mark.cpu_only
def test_a_notebooks_line_is_named_by_its_cell(run_python):
    pytest.importorskip("IPython")
    result = run_python(
        """
        from IPython.core.interactiveshell import InteractiveShell
        cell = "import grkernel as cu\\nwith cu.profile() as p: cu.DeviceArray('int', 1)\\nprint(p)"
        InteractiveShell.instance().run_cell(cell, store_history=True)
    """,
        {"IPYTHONDIR": "."},
    )
    assert "In[1]:2" in result.stdout, result.stderr


def test_a_fault_is_raised_and_the_profile_stays_readable(run_python):
    result = run_python("""
        import grkernel as cu
        wild = cu.buildkernel("__global__ void wild(int* a) { a[1 << 28] = 1; }")
        try:
            with cu.profile() as profile:
                wild(1, 1)(cu.DeviceArray("int", 1))
        except cu.KernelFault:
            print(profile)
    """)
    assert "Launches: 1 in" in result.stdout, result.stderr


def test_mistakes(tmp_path):
    profile = cu.profile()
    assert "has not begun" in str(profile)
    with profile:
        pass
    assert "nothing was launched" in str(profile)
    with pytest.raises(cu.UnsupportedError, match="has been used"), profile:
        pass
    with pytest.raises(FileNotFoundError, match="missing"):
        profile.export(tmp_path / "missing" / "trace.json")
    with pytest.raises(cu.ArgumentError, match="expected a path"):
        profile.export(3)
