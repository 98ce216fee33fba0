"""Runs the cases of the programs beside this file, on the CPU device.

A case with a comment at the end of a line makes a mistake there, and the comment is a pattern for
its report. Any other must pass its own checks in silence, under `--check` too.
"""

import functools
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import grkernel as cu
from grkernel.compiler.installation import header_path
from tests.programs.commands import output_of, shell, write

pytestmark = pytest.mark.cpu_only

HERE = Path(__file__).parent
OPTIONS = {
    "correct": "-arch=sm_86",
    "mistakes": "",
    "algorithms": "-O2 --default-stream per-thread",
    "blas": "-lcublas",
    "nvtx": "",
    "hopper": "-arch=sm_90a -lcuda",
    "linked": f"-rdc=true {HERE}/linked_part.cu",
}
HEADERS = {"blas": "cublas_v2.h", "nvtx": "nvtx3/nvToolsExtMem.h"}


def cases():
    for program in OPTIONS:
        text = (HERE / f"{program}.cu").read_text().partition("// These have tests")[0]
        for case in re.finditer(r"^CASE\((\w+)\).*?^}", text, re.MULTILINE | re.DOTALL):
            mistake = program != "correct" and re.search(r";  // (check: )?(.*)", case[0])
            line = mistake and text.count("\n", 0, case.start() + mistake.start()) + 1
            yield program, case[1], mistake, line


CORRECT = [
    (program, case, level)
    for program, case, mistake, _ in cases()
    for level in ("bounds", "all")
    if not mistake and (program, level) != ("algorithms", "all")  # That takes long to translate.
]
MISTAKES = [pytest.param(*each, id=each[1]) for each in cases() if each[2]]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cudart")

    @functools.cache
    def build(program):
        if program in HEADERS and not header_path(HEADERS[program]) and "CI" not in os.environ:
            pytest.skip(f"needs {HEADERS[program]}")
        output_of(f"grkernel nvcc {HERE}/{program}.cu {OPTIONS[program]} -o {program}", folder)

    def run(program, case, level="bounds", **variables):
        build(program)
        settings = {"GRKERNEL_CHECK": level, "GRKERNEL_DEVICE": "cpu", "GRKERNEL_ARCH": None}
        settings["GRKERNEL_CPU_DEVICES"] = 2 if "device" in case else None
        return shell(f"./{program} {case}", folder, settings | variables)

    return run


@pytest.mark.parametrize(("program", "case", "level"), CORRECT)
def test_a_correct_program_passes_in_silence(run, program, case, level):
    result = run(program, case, level)
    assert (result.stdout, result.stderr, result.returncode) == ("", "", 0)


@pytest.mark.parametrize(("program", "case", "mistake", "line"), MISTAKES)
def test_a_mistake_is_reported_at_its_line(run, program, case, mistake, line):
    result = run(program, case, "all" if mistake[1] else "bounds")
    assert result.returncode != 0
    assert "not so" not in result.stdout
    assert result.stderr.count("grkernel: ") == 1, result.stderr
    assert re.search(mistake[2], result.stderr, re.DOTALL), result.stderr
    assert f"at line {line} of {HERE}/{program}.cu" in result.stderr
    assert f"\n  {line} | " in result.stderr


@pytest.mark.parametrize("asserts", [None, "1"])
def test_a_fault_is_sticky_and_fails_the_run(run, asserts):
    result = run("mistakes", "fault_is_sticky", ASSERTS=asserts)
    assert (result.stdout, result.returncode) == ("sticky\n", 1)


def test_a_kernels_output_appears_when_the_host_waits(run):
    assert run("mistakes", "output").stdout.split() == ["before", "launched", "kernel", "after"]
    assert "missing synchronise" in run("mistakes", "output", "all", FORGETS="1").stderr


def test_new_memory_is_not_zeroed(run):
    assert int(run("mistakes", "new_memory").stdout) != 0


def test_a_report_needs_no_addr2line(run):
    report = run("mistakes", "double_free", PATH="/nowhere").stderr
    assert report.startswith("grkernel: cudaFree at an unknown line: double free")


def test_a_line_in_latin_1_is_quoted(tmp_path):
    source = "int main(int n, char**) { cudaFree(&n); }  // café"
    (tmp_path / "old.cu").write_text(source, "latin-1")
    assert (
        f"1 | {source}" in shell("grkernel run old.cu", tmp_path, {"GRKERNEL_DEVICE": "cpu"}).stderr
    )


RELOADING = {
    "plugin.cu": """
        __global__ void set(int* at) { at[threadIdx.x] = 7; }
        extern "C" int run(int threads) {
            int* at;
            if (cudaMallocManaged(&at, 4)) return -2;
            set<<<1, threads>>>(at);
            return cudaDeviceSynchronize() ? -1 : *at;
        }""",
    "host.cpp": """
        #include <dlfcn.h>
        #include <stdio.h>
        int main() {
            for (int threads = 2; threads; threads--) {
                void* plugin = dlopen("./plugin.so", RTLD_NOW);
                printf("%d ", ((int (*)(int))dlsym(plugin, "run"))(threads));
                dlclose(plugin);
            }
        }""",
}


def test_a_library_that_is_loaded_again_has_a_new_context(tmp_path):
    build = "grkernel nvcc -shared -Xcompiler -fPIC plugin.cu -o plugin.so && g++ host.cpp -ldl"
    output_of(build, write(tmp_path, RELOADING))
    result = shell("./a.out", tmp_path, {"GRKERNEL_DEVICE": "cpu"})
    assert (result.stdout, result.returncode) == ("-1 7 ", 1)


def test_code_for_a_newer_gpu_is_refused(run):
    result = run("correct", "host_threads", GRKERNEL_ARCH="sm_80")
    assert result.returncode != 0
    assert "built for sm_86" in result.stderr


LIBRARY = """
__global__ void twice(int* a) { a[threadIdx.x] *= 2; }
void launch(int* a, int threads) { twice<<<1, threads>>>(a); }
void download(int* to, const int* from, int n) { cudaMemcpy(to, from, 4 * n, cudaMemcpyDefault); }
struct Buffer {
    void* data = nullptr;
    ~Buffer() { cudaFree(data); }
} buffer;
void keep() { cudaMalloc(&buffer.data, 4); }
void abandon(int* a) {
    cudaStream_t stream;
    cudaStreamCreate(&stream), cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
    exit(1);
}
void second(int* a, int* b, int threads) { launch(b, threads); }
__global__ void twice_last(int* end) { end[-1] *= 2; }
void last(int* a, int* b, int n) { twice_last<<<1, 1>>>(a + n); }
void peek(int* a, int at, bool waits) {
    twice<<<1, 1>>>(a + at);
    if (waits) cudaDeviceSynchronize();
    a[at + 1] = a[at];
}
__global__ void fetch(cudaTextureObject_t from, int* to) { *to = tex1Dfetch<int>(from, 1); }
int second_texel(int* a, int* to) {
    cudaResourceDesc resource = {cudaResourceTypeLinear};
    resource.res.linear = {a, cudaCreateChannelDesc<int>(), 8};
    cudaTextureDesc sampling = {};
    cudaTextureObject_t texture;
    if (int status = cudaCreateTextureObject(&texture, &resource, &sampling, 0)) return status;
    fetch<<<1, 1>>>(texture, to);
    return cudaDeviceSynchronize() || cudaDestroyTextureObject(texture);
}
// Launches once the other thread has faulted, while that is still in its call.
volatile int stage;
void fault_and_stay(int* a) {
    while (stage != 1) {}
    launch(a, 3);
    for (stage = 2; stage != 3;) {}
}
void launch_meanwhile(int* a) {
    for (stage = 1; stage != 2;) {}
    launch(a, 2);
    stage = 3;
}
"""


@pytest.fixture(scope="module")
def library():
    return cu.buildlibrary(LIBRARY)


def test_a_fault_leaves_another_threads_call_alone(library):
    a = np.int32([1, 2])
    with ThreadPoolExecutor() as pool:
        faulty = pool.submit(library.fault_and_stay, np.int32([1, 2]))
        library.launch_meanwhile(a)
    assert isinstance(faulty.exception(), cu.KernelFault)
    assert a.tolist() == [2, 4]


def test_a_capture_ends_with_its_call(library):
    a = np.int32([1, 2])
    with pytest.raises(cu.GrKernelError, match="exit"):
        library.abandon(a)
    library.launch(a, 2)
    assert a.tolist() == [2, 4]


def test_arrays_that_touch_have_their_own_bounds(library):
    rows = np.ones((2, 4), np.int32)
    library.last(rows[0], rows[1], 4)
    assert rows.tolist() == [[1, 1, 1, 2], [1, 1, 1, 1]]
    with pytest.raises(cu.KernelFault, match="index 4"):
        library.second(rows[1], rows[0], 5)


def test_an_array_is_as_aligned_for_a_texture_as_on_a_gpu(library):
    exposed = [cu.array([1, 2, 3], "int") for _ in range(8)]
    assert all(each.pointer for each in exposed)
    for a in np.int32([1, 2, 3]), cu.array([1, 2, 3], "int"), *exposed:
        assert library.second_texel(a, to := np.int32([0])) == 0
        assert to[0] == 2
    assert library.second_texel(cu.array([1, 2, 3], "int")[1:], to) == 1  # cudaErrorInvalidValue


@pytest.mark.parametrize("size", [4, 10_000])
def test_a_library_must_wait_before_it_reads_a_result(library, size):
    a, at = np.ones(size, np.int32), size // 2
    with cu.check("all"):
        library.peek(a, at, True)
        assert a[at - 1 : at + 2].tolist() == [1, 2, 2]
        with pytest.raises(cu.DeviceError, match=f"missing synchronise.*byte {4 * at}"):
            library.peek(a, at, False)
    assert a[at] == 4


def test_a_librarys_mistakes_are_raised_and_python_goes_on(library, run_python):
    a, b = cu.array([1, 2], "int"), cu.array([0, 0, 0], "int")
    with pytest.raises(cu.DeviceError, match=r"cudaMemcpy at line 4 .*bytes 0 to 11"):
        library.download(b, a, 3)
    with pytest.raises(cu.LaunchError, match="launch at line 3"):
        library.launch(a, 5000)
    with pytest.raises(cu.KernelFault, match="index 2 of parameter 'a'"):
        library.launch(cu.array([1, 2], "int"), 3)
    library.launch(a, 2)
    assert a.tolist() == [2, 4]
    # Its static destructor calls the runtime after Python has ended.
    result = run_python(f"import grkernel as cu; cu.buildlibrary({LIBRARY!r}).keep()")
    assert (result.stderr, result.returncode) == ("", 0)
