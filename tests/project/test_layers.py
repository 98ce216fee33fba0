"""Imports point one way, and `import grkernel` stays light."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import grkernel

PACKAGE = Path(grkernel.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
SHARED = {"activity", "entry_points", "errors", "forking", "pickling", "tracebacks", "wording"}
SHARED |= {"progress"}
# Each may import those before it.
CORE = ["nidl", "ptx", "compiler", "data", "hal", "devices", "memory", "runtime"]
# Each may import the core, and the other features that it names.
FEATURES = {
    "blas": {"grcuda"},
    "fusion": {"blas"},
    "libraries": {"blas", "fusion", "grcuda"},
    "cluster": set(),
    "notebook": {"programs"},
    "measuring": set(),
    "debugger": {"measuring"},
    "grcuda": set(),
    "programs": {"grcuda", "measuring"},
    "torch": {"fusion", "programs"},
    "polyglot": {"grcuda"},
    "emulation": set(),
    "pytest_plugin": set(),
    "bridge": {"grcuda"},
    "cli": {"debugger", "emulation", "grcuda", "polyglot", "measuring", "bridge", "programs"},
    "__main__": {"cli"},
}


@cache
def imports(module):
    """Those inside functions and under TYPE_CHECKING too."""
    names = []
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom):
            names += (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            names += (alias.name for alias in node.names)
    return names


def home(name):
    return name if name in MODULES else name.rpartition(".")[0]


def part_of(name):
    return [*home(name).split("."), ""][1]


def test_no_file_is_part_of_an_import_cycle():
    graph = {module: set(map(home, imports(module))) & MODULES.keys() for module in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_each_part_imports_only_those_below_it():
    allowed = dict.fromkeys(SHARED, ())
    allowed |= {part: CORE[:at] for at, part in enumerate(CORE)}
    allowed |= {part: [*CORE, *others, ""] for part, others in FEATURES.items()}
    wrong = [
        f"{module} imports {name}"
        for module in MODULES.keys() - {"grkernel"}
        for name in imports(module)
        if name.split(".")[0] == "grkernel"
        and part_of(name) not in {part_of(module), *SHARED, *allowed[part_of(module)]}
    ]
    assert wrong == []


def test_only_the_cuda_device_imports_the_driver():
    users = [x for x in MODULES if any(y.startswith("cuda.bindings.driver") for y in imports(x))]
    assert {module.rpartition(".")[0] for module in users} == {"grkernel.devices.cuda"}


def test_an_arrays_private_fields_stay_in_its_file_and_the_fast_path():
    private = re.compile(r"(?<!self)\._(storage|region|offset|nbytes|dense_type|launch_key)\b")
    users = [name for name, path in MODULES.items() if private.search(path.read_text("utf-8"))]
    assert sorted(users) == ["grkernel.runtime.arrays.array", "grkernel.runtime.launches.fastpath"]


def test_importing_the_package_and_using_arrays_loads_nothing_heavy(run_python):
    result = run_python("""
        import sys, grkernel as cu
        a = cu.array([1, 2], "half")
        a[0] = a[1]
        print(*sys.modules)
    """)
    heavy = {"cuda", "llvmlite", "lark", "ml_dtypes", "elftools", "IPython", "dask", "rich"}
    later = {f"grkernel.{part}" for part in FEATURES}
    assert "grkernel.runtime" in result.stdout.split()
    assert (heavy | later).isdisjoint(result.stdout.split())
