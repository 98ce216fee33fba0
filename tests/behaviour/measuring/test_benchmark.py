import statistics
import time

import numpy as np
import pytest

import grkernel as cu


def test_it_prints_the_spread_of_the_samples_that_it_returns(module, capsys):
    a = cu.DeviceArray("int", 32)
    timing = cu.benchmark(module.inc(1, 32), a, 32, seconds=0)
    assert capsys.readouterr().out == f"{timing}\n"
    assert str(timing).startswith(f"inc on {cu.device()}: median ")
    assert a[0] > len(timing.samples) >= 5  # It warmed up too.
    assert timing.median == pytest.approx(statistics.median(timing.samples))
    assert timing.std == pytest.approx(statistics.pstdev(timing.samples))
    assert 0 < timing.min <= timing.mean <= timing.max


@pytest.mark.parametrize("way", ["launcher", "stream", "graph", "function"])
def test_a_sample_lasts_until_the_kernel_has_ended(module, way):
    # Each round needs the last one's product, which takes any processor more than 0.2 ns.
    a, rounds = cu.DeviceArray("uint32", 1), 5_000_000
    with cu.capture() as graph:
        module.spin(1, 1)(a, rounds)
    call = {
        "launcher": (module.spin(1, 1), a, rounds),
        "stream": (module.spin(1, 1, stream=cu.Stream()), a, rounds),
        "graph": (graph,),
        "function": (lambda: module.spin(1, 1)(a, rounds),),
    }[way]
    assert cu.benchmark(*call, seconds=0, quiet=True).min > rounds * 0.2e-9


def test_host_work_counts_and_names_stay_text():
    def nap():
        time.sleep(0.002)

    nap.__name__ = "<b>nap"
    timing = cu.benchmark(nap, seconds=0, quiet=True)
    assert timing.min >= 0.002
    assert "&lt;b&gt;nap" in timing._repr_html_()


@pytest.mark.gpu_only
def test_it_says_when_transfers_are_included(module):
    timing = cu.benchmark(module.inc(1, 32), np.zeros(32, np.int32), 32, seconds=0, quiet=True)
    assert "includes copying NumPy arrays" in str(timing)


def test_mistakes(module):
    a = cu.DeviceArray("int", 32)
    with pytest.raises(cu.ArgumentError, match="needs its grid and block first"):
        cu.benchmark(module.inc, a, 32)
    with pytest.raises(cu.ArgumentError, match="without calling it"):
        cu.benchmark(None)
    with pytest.raises(cu.ArgumentError, match="expected 2 arguments, got 1"):
        cu.benchmark(module.inc(1, 32), a)
    for seconds in (-1, float("nan"), float("inf"), "1", True, 10**400):
        with pytest.raises(cu.ArgumentError, match="seconds must be"):
            cu.benchmark(module.inc(1, 32), a, 32, seconds=seconds)
    with pytest.raises(cu.UnsupportedError, match="inside"), cu.capture():
        cu.benchmark(module.inc(1, 32), a, 32)
    assert not a.numpy().any()
