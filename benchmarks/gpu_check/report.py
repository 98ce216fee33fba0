"""Turns the stages' results into `report.md` and `report.json`."""

import json

MOST_FAILURES_LISTED = 30
SIMULATED = (
    "**No GPU was used.** This is a rehearsal of the check on the simulated driver. Its times are "
    "those of a Python program, and both sides of each comparison ran on the CPU engine."
)


def problems(results):
    """What is wrong with grkernel. A peer that fails is reported, but is not one."""
    own_timings = results.get("timings", {}).get("grkernel", {})
    stages = {name: results.get(name, {}) for name in SECTIONS}
    stages["timings"] = own_timings
    found = [f"{name} {stage['error']}" for name, stage in stages.items() if "error" in stage]
    kernels = stages["agreement"].get("kernels", {})
    found += [f"{name} differs between devices" for name, k in kernels.items() if not k["agrees"]]
    for name, rows in stages["counters"].get("kernels", {}).items():
        found += [f"{name}'s {key} differs from ncu's" for key in rows if not rows[key]["agrees"]]
    fused = stages["fusion"].get("functions", {})
    found += [f"fused {name} differs from NumPy" for name, f in fused.items() if not f["agrees"]]
    for stage in ("arrays", "nn", "sparse", "hopper"):
        rows = stages[stage].get("functions", {})
        found += [f"{name} gives a wrong result" for name, f in rows.items() if not f["agrees"]]
    found += [f"the {name} benchmark failed" for name in own_timings.get("failures", ())]
    if wrong := stages["instructions"].get("against the ISA"):
        found.append(f"{len(wrong)} instructions differ from our reading of the ISA")
    if failed := [test for stage in stages.values() for test in stage.get("failed", ())]:
        found.append(f"{len(failed)} of the tests failed")
    if "stopped in" in results:
        found.append(f"the check was stopped in its stage '{results['stopped in']}'")
    return found


def write(results, folder):
    text = render(results)
    (folder / "report.md").write_text(text, encoding="utf-8")
    (folder / "report.json").write_text(json.dumps(results, indent=1), encoding="utf-8")
    return text


def render(results):
    simulated, found = results["machine"].get("simulated"), problems(results)
    label = " (SIMULATED)" if simulated else ""
    verdict = f"FAILED: {'; '.join(found)}" if found else "Passed"
    blocks = [f"# grkernel GPU check{label}", *[SIMULATED] * bool(simulated)]
    blocks.append(f"{verdict}. The check took {results['seconds']:.0f} s.")
    for name, (title, section) in SECTIONS.items():
        if name in results:
            blocks += [f"## {title}{label}", *section(results[name]), *_error(results[name])]
    return "\n\n".join(blocks) + "\n"


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([" ".join(str(cell).split()).replace("|", "\\|") for cell in line] for line in lines)
    return ["\n".join(f"| {' | '.join(line)} |" for line in cells)] if rows else []


def _quoted(text):
    return f"```\n{text.strip()}\n```"


def _error(stage, name="This stage"):
    return [f"{name} {stage['error']}:", _quoted(stage["output"])] if "error" in stage else []


def _machine(machine):
    return _table(["Part", "Found"], [item for item in machine.items() if item[0][0].isupper()])


def _suite(suite):
    failed = list(suite["failed"].items())
    counts = f"{suite['passed']} passed, {len(failed)} failed, {suite.get('skipped', 0)} skipped."
    table = _table(["Failed test", "Message"], failed[:MOST_FAILURES_LISTED])
    return [
        counts,
        *table,
        *_table(["Skipped, because", "Tests"], suite.get("reasons", {}).items()),
    ]


def _demo(demo):
    return [f"Ran {' and '.join(demo['samples'])}."] if "samples" in demo else []


def _instructions(found):
    if "file" not in found:
        return []
    rows = [[kind, text] for kind in found if kind.startswith("against") for text in found[kind]]
    return [
        f"`{found['file']}` has the answers for {found['rows']} rows. Of those, "
        f"{len(found['against the CPU'])} differ on the CPU device.",
        *_table(["Compared", "First difference"], rows[:MOST_FAILURES_LISTED]),
    ]


def _agreement(agreement):
    rows = []
    for name, kernel in agreement.get("kernels", {}).items():
        if "error" in kernel:
            rows.append([name, "", "", "", f"FAILED: {kernel['error']}"])
            continue
        differ = f"{kernel['differ']} of {kernel['elements']}"
        errors = [f"{kernel[key]:.1g}" for key in ("largest", "tolerance")]
        rows.append([name, differ, *errors, "agrees" if kernel["agrees"] else "DIFFERS"])
    header = ["Kernel", "Elements that differ", "Largest difference", "Tolerance", "Verdict"]
    return ["Differences are relative to the kernel's largest result.", *_table(header, rows)]


def _counters(counters):
    if "skipped" in counters:
        return [f"Skipped: {counters['skipped']}."]
    rows = [
        [kernel, name, row["analyze"], row["ncu"], "agrees" if row["agrees"] else "DIFFERS"]
        for kernel, found in counters.get("kernels", {}).items()
        for name, row in found.items()
    ]
    return _table(["Kernel", "Counter", "analyze", "ncu", "Verdict"], rows)


def _fusion(fusion):
    rows = [
        [name, each["kernels"], *(f"{each[key]:.2f}" for key in ("ms", "GB/s")), "agrees"]
        if each["agrees"]
        else [name, each["kernels"], "", "", "DIFFERS"]
        for name, each in fusion.get("functions", {}).items()
    ]
    return [
        "Medians of whole calls. Bandwidth counts each argument and result once; `add_one` is "
        "about the most that a call can reach.",
        *_table(["Function", "Launches", "ms", "GB/s", "Against NumPy"], rows),
    ]


def _beside(peer, stage):
    return [
        [name, f"{each['ms']:.2f}" if each["agrees"] else "DIFFERS", each.get(peer, "none")]
        for name, each in stage.get("functions", {}).items()
    ]


def _arrays(arrays):
    return _table([f"On {arrays.get('size')} elements", "ms", "CuPy's ms"], _beside("CuPy", arrays))


def _nn(stage):
    if "skipped" in stage:
        return [f"Skipped: {stage['skipped']}."]
    return _table(["Layer", "ms", "PyTorch's ms"], _beside("PyTorch", stage))


def _sparse(stage):
    if "skipped" in stage:
        return [f"Skipped: {stage['skipped']}."]
    return _table(["Problem and size", "ms", "CuPy's or cuML's ms"], _beside("peer", stage))


def _hopper(stage):
    if "skipped" in stage:
        return [f"Skipped: {stage['skipped']}."]
    rows = [
        [name, each["device"], "agrees" if each["agrees"] else "DIFFERS"]
        for name, each in stage.get("functions", {}).items()
    ]
    return _table(["Product", "Ran on", "Against NumPy"], rows)


def _timings(timings):
    columns = {name: result.get("figures", {}) for name, result in timings.items()}
    measures = dict.fromkeys(measure for figures in columns.values() for measure in figures)
    rows = [[name, *(_figure(each.get(name)) for each in columns.values())] for name in measures]
    blocks = [
        "Medians, with each library in a process of its own. To overlap kernels, CuPy and "
        "cuda.core are given a stream for each array; grkernel is given none. They are given a "
        "tensor's address, and grkernel the tensor, which it checks and orders.",
        *_table(["Measure", *columns], rows),
    ]
    for name, result in timings.items():
        blocks += [f"{name} {result['absent']}."] if "absent" in result else _error(result, name)
        for part, trace in result.get("failures", {}).items():
            blocks += [f"The {part} benchmark failed with {name}:", _quoted(trace)]
    return blocks


def _figure(figure):
    return f"{figure[0]:.2f} {figure[1]}" if figure else "none"


SECTIONS = {
    "machine": ("Machine", _machine),
    "demo": ("Demo", _demo),
    "driver": ("Tests of the driver and other libraries", _suite),
    "programs": ("Whole programs and libraries", _suite),
    "instructions": ("Instructions", _instructions),
    "agreement": ("CPU device against GPU", _agreement),
    "counters": ("cu.analyze against Nsight Compute", _counters),
    "timings": ("Timings", _timings),
    "fusion": ("Generated kernels", _fusion),
    "arrays": ("Sorts, scans, indexing and random numbers", _arrays),
    "nn": ("Neural network layers", _nn),
    "sparse": ("SPARSE and ML", _sparse),
    "hopper": ("CuTe and CUTLASS on Hopper", _hopper),
    "suite": ("The other tests", _suite),
}
