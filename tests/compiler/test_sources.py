"""Source text, options and errors."""

import re
from pathlib import Path

import numpy as np
import pytest

import grkernel as cu
from grkernel.compiler import nvrtc
from grkernel.compiler.source import SourceUnit
from grkernel.errors import ArgumentError, CompileError, SignatureError, UnsupportedError
from tests.compiler.common import CPU, STORE, value
from tests.toolchain import gxx

TEXT = f"// données\n#define VALUE \\\n  (1 + __LINE__)\n{STORE}"


@pytest.mark.parametrize(
    "data",
    [
        *(TEXT.encode(name) for name in ("utf-8-sig", "latin-1", "utf-16", "utf-16-be", "utf-32")),
        TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace(" ", "\xa0").encode(),
        TEXT.replace(" ", "\xa0").encode("latin-1"),
        TEXT.replace("void", "\u200bvoid").encode() + b"\x1a",
    ],
    ids=range(10),
)
def test_text_as_editors_save_it(data, tmp_path):
    (tmp_path / "k.cu").write_bytes(data)
    assert value(tmp_path / "k.cu") == value('#include "k.cu"', include_dirs=[tmp_path]) == 5


def test_a_pasted_string_is_cleaned_but_its_literals_are_not():
    text = '\ufeff#define\xa0VALUE sizeof("\xa0")\r\n' + STORE
    assert value(text) == len("\xa0".encode()) + 1


@pytest.mark.parametrize(
    "settings",
    [
        {"defines": {"VALUE": 6}},
        {"defines": {"VALUE": "width * value", "width": 2}, "options": ["-Dvalue=3"]},
        {"options": ["-DVALUE=1", "-UVALUE", "-DVALUE=6"]},
        {"defines": {"VALUE": np.int8(6)}},
        {
            "defines": {
                "VALUE": "TWICE(3) * ON * (BIG > 1e308)",
                "TWICE(x)": "x * 2",
                "ON": None,
                "BIG": np.inf,
            }
        },
        {"options": ["-DVALUE=6", "-O3", "--std=c++14", "-arch=sm_75"]},
        {"options": ["-D", "VALUE=2 * 3", "--use_fast_math", "-std", "c++20"]},
        {"options": "-D 'VALUE=2 * 3' -Xcompiler -fPIC -lineinfo"},
    ],
)
def test_options_and_defines(settings):
    assert value(STORE, **settings) == 6


def test_ndebug_removes_asserts():
    source = "__global__ void k(int n) { assert(n); }"
    assert "__assertfail" in SourceUnit(source).image(CPU).ptx
    assert "__assertfail" not in SourceUnit(source, ["-DNDEBUG"]).image(CPU).ptx


def test_an_arch_option_raises_a_virtual_target_but_never_changes_the_gpu():
    unit = SourceUnit(STORE, ["-arch=sm_90a"], {"VALUE": 1})
    for target, expected in ((CPU, "sm_90a"), ("sm_90", "sm_90a"), ("sm_86", "sm_86")):
        assert f".target {expected}\n" in unit.image(target).ptx


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"options": ["--no-such-thing"]}, CompileError, "no-such-thing"),
        ({"options": ["-dlto"]}, UnsupportedError, "-dlto"),
        ({"options": ["-I"]}, ArgumentError, "needs a value"),
        ({"options": [3]}, ArgumentError, "text"),
        ({"defines": {"A B": 1}}, ArgumentError, "not a macro name"),
        ({"defines": {"A": "1\n#error"}}, ArgumentError, "one line"),
        ({"defines": {"A": "1 /* open"}}, ArgumentError, "past the end"),
        ({"options": ["-DA=1\\"]}, ArgumentError, "past the end"),
        ({"defines": ["A"]}, ArgumentError, "dict"),
        ({"include_dirs": [3]}, ArgumentError, "paths"),
        ({"name_expressions": ["absent<int>"]}, SignatureError, "absent"),
    ],
)
def test_bad_settings(settings, error, words):
    with pytest.raises(error, match=words):
        SourceUnit("__global__ void k() {}", **settings).image(CPU)


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("", SignatureError, "no kernel"),
        ("this is not C++", CompileError, r"<source>\(1\)"),
        ("__global__ void k() {", CompileError, 'expected a "}"'),
        ("__global__ void k() {} /* open", CompileError, "comment"),
        ("__global__ void k() { printf(\u201cx\u201d); }", CompileError, "typographic"),
        ("__device__ int f(); __global__ void k(int* a) { *a = f(); }", CompileError, "calls f"),
        ("int main() {} using std::", CompileError, "expected an identifier"),
        ("kernels/k.cu", CompileError, "pathlib.Path"),
        (".version 8.0\n.target sm_80\n", CompileError, "bindkernel"),
        ("\x7fELF\0\0\1", CompileError, "bindkernel"),
        pytest.param("int x = " + "(" * 100_000, CompileError, "nest 256 deep", id="deep"),
        (Path("absent.cu"), CompileError, "No such file"),
        (Path("."), CompileError, "not a regular file"),
        (None, ArgumentError, "NoneType"),
    ],
)
def test_what_is_not_a_kernels_source(source, error, words):
    with pytest.raises(error, match=words):
        SourceUnit(source).entry(CPU, None)


def test_an_error_shows_the_users_line_and_nothing_generated():
    with pytest.raises(CompileError) as caught:
        SourceUnit("#include <math.h>\n\n__global__ void k(flaot* a) {}").entry(CPU, "k")
    for text in (str(caught.value), caught.value.log):
        assert '<source>(3): error: identifier "flaot" is undefined' in text
        assert "grkernel" not in text
        assert "name_map" not in text


def test_line_tables_name_the_users_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = "__device__ int twice(int x) { return 2 * x * x; }"
    (tmp_path / "h.h").write_text(header)
    source = '#include "h.h"\n__global__ void k(int* a) { *a = twice(*a); }'
    image = SourceUnit(source).image(CPU)
    names = [line.split('"')[1] for line in image.ptx.splitlines() if ".file" in line]
    assert {name: image.sources[name] for name in names} == {
        "<source>": source,
        str(tmp_path.resolve() / "h.h"): header,
    }


def test_a_gpu_that_is_too_old_is_told_the_versions():
    major, minor = nvrtc.version()
    with pytest.raises(UnsupportedError, match=rf"3\.5.*NVRTC {major}\.{minor}.*newer GPU"):
        SourceUnit("__global__ void k() {}").image("sm_35")


def test_a_gpu_that_is_too_new_gets_ptx():
    assert b".entry" in SourceUnit("__global__ void k() {}").image("sm_990").code[:2000]


def test_broken_nvrtc_says_what_to_install(run_python, tmp_path):
    (tmp_path / "nvidia/cu13/lib").mkdir(parents=True)
    (tmp_path / "nvidia/cu13/lib/libnvrtc.so.13").touch()
    result = run_python(f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        from grkernel.compiler.source import SourceUnit
        SourceUnit("__global__ void k() {{}}").image("compute_80")
    """)
    assert re.search("CompileError.*pip install.*nvrtc", result.stderr.splitlines()[-1])


@pytest.mark.parametrize("soname", ["libnvrtc.so.12", "libnvrtc.so.13"])
def test_another_nvrtc_that_is_loaded_already_is_not_used(run_python, tmp_path, soname):
    names = "Version CreateProgram CompileProgram GetNumSupportedArchs".split()  # noqa: SIM905
    failing = "".join(f'extern "C" int nvrtc{name}() {{ return 11; }}' for name in names)
    other = gxx(failing, tmp_path / "other.so", "-shared", "-fPIC", f"-Wl,-soname,{soname}")
    code = f"""
        import ctypes
        ctypes.CDLL({str(other)!r}, ctypes.RTLD_GLOBAL)
        import grkernel as cu
        print(cu.buildkernel("__global__ void k(int n) {{}}").signature)
    """
    assert run_python(code, {"GRKERNEL_CACHE_DIR": tmp_path}).stdout == "k(n: sint32)\n"


def test_ctrl_c_ends_a_long_build_and_the_next_one_works(run_python):
    result = run_python("""
        import signal, threading
        import grkernel as cu
        def interrupt_the_compiler(*_):
            if any(thread.name == "grkernel-compiler" for thread in threading.enumerate()):
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt
        signal.signal(signal.SIGALRM, interrupt_the_compiler)
        signal.setitimer(signal.ITIMER_REAL, 0.3, 0.3)
        body = "a[a[0] & 255] += sinf(a[1]);" * 4000
        try:
            cu.buildkernel(f"__global__ void slow(int* a) {{ {body} }}")
        except KeyboardInterrupt:
            print("interrupted")
        print(cu.buildkernel("__global__ void quick() {}").name)
    """)
    assert (result.stdout, result.returncode) == ("interrupted\nquick\n", 0)


def test_a_family_s_architecture_is_kept_on_its_later_members():
    for asked, target, built in [("120f", "sm_121", "120f"), ("100f", "sm_120", "120")]:
        unit = SourceUnit("__global__ void k() {}", f"-arch=sm_{asked}")
        assert f".target sm_{built}\n" in unit.image(target).ptx


def test_a_long_chain_of_else_if_does_not_overflow_the_compiler_s_stack():
    chain = " else ".join(f"if (*a == {i}) a[1] = {i * i};" for i in range(1500))
    unit = SourceUnit(f"__global__ void k(int* a) {{ {chain} }}")
    assert str(1499**2) in unit.image(CPU).ptx


def test_an_unoptimised_build_does_not_change_later_ones(run_python):
    result = run_python("""
        import os, sys
        import grkernel as cu
        from grkernel.compiler import nvrtc
        sys.executable = "/bin/false"  # as in an application that embeds Python
        os.environ["PYTHONHOME"] = "/nowhere"  # as for some other Python that it starts
        source = "struct P { long v[400]; }; __global__ void k(P p, long* a) { *a = p.v[*a]; }"
        def ptx(*flags):
            return nvrtc.compile_program(source, {}, flags, []).ptx
        first = ptx()
        assert ".entry" in first and "st.local" not in first
        cu.buildmodule(source).dtype("P")
        assert ".debug_info" in ptx("-G")
        ptx("-Ofc=max")
        assert ptx() == first
    """)
    assert (result.returncode, result.stderr) == (0, "")


def test_a_debug_build_needs_no_python_executable(monkeypatch, tmp_path):
    monkeypatch.setattr("sys.base_exec_prefix", str(tmp_path))
    assert cu.buildmodule("struct P { char c; double d; };").dtype("P").itemsize == 16
