"""`grkernel nvcc` builds unedited projects."""

import json
import re
import shlex
import shutil
import sysconfig

import pytest

import grkernel as cu
from grkernel.compiler.binaries.containers import read_binary
from grkernel.programs import arguments, nvcc, tools
from tests.programs.commands import output_of, shell, write

PROJECT = {
    "twice.cu": "__device__ int twice(int x) { return 2 * x; }",
    "fill.cu": """
        __device__ int twice(int x);
        __global__ void kernel(int* a) { a[threadIdx.x] = twice(threadIdx.x); }
        void fill(int* a) { kernel<<<1, 4>>>(a); }
    """,
    "main.cpp": """
        #include <cstdio>
        #include <cuda_runtime.h>
        void fill(int* a);
        int main() {
            int *a, host[4];
            cudaMalloc(&a, sizeof host);
            fill(a);
            cudaMemcpy(host, a, sizeof host, cudaMemcpyDeviceToHost);
            printf("%s %d", WORD, host[3]);
        }
    """,
    "Makefile": """
        NVCC = nvcc
        FLAGS = -O2 -gencode arch=compute_35,code=sm_35 -gencode arch=compute_70,code=sm_70
        app: main.o libfill.a ; $(NVCC) $(FLAGS) main.o -L. -lfill -lcudart -lcublas -lcuda -o $@
        plain: main.o linked.o libfill.a ; g++ -L$(CUDA_HOME)/lib64 -lcudart $^ -o $@
        linked.o: fill.o twice.o ; $(NVCC) $(FLAGS) -dlink $^ -o $@
        libfill.a: fill.o twice.o ; $(NVCC) -lib $^ -o $@
        main.o: main.cpp ; g++ -I$(CUDA_HOME)/include -DWORD='"make"' -c $<
        %.o: %.cu ; $(NVCC) $(FLAGS) -MMD -dc $<
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(example LANGUAGES CXX CUDA)
        find_package(CUDAToolkit REQUIRED)
        add_library(fill SHARED fill.cu twice.cu)
        set_property(TARGET fill PROPERTY CUDA_SEPARABLE_COMPILATION ON)
        set_property(TARGET fill PROPERTY CUDA_ARCHITECTURES 60-real)
        add_executable(app main.cpp)
        target_compile_definitions(app PRIVATE WORD="cmake")
        target_link_libraries(app fill CUDA::cudart CUDA::cublas)
    """,
}


def test_make_with_a_static_library_and_a_final_link_by_gxx(tmp_path):
    make = 'make -j2 NVCC="grkernel nvcc" CUDA_HOME="$(grkernel nvcc --cuda-home)" app plain'
    output_of(make, write(tmp_path, PROJECT))
    assert output_of("./app && ./plain", tmp_path) == "make 6make 6"
    assert "fill.cu" in (tmp_path / "fill.d").read_text()


def test_cmake_with_a_shared_library(tmp_path):
    write(tmp_path, PROJECT)
    output_of("cmake -B build -DCMAKE_CUDA_COMPILER=grkernel-nvcc && make -C build -j2", tmp_path)
    assert output_of("build/app", tmp_path) == "cmake 6"


def test_options_files_another_language_and_running_at_once(tmp_path):
    files = {
        "one.txt": "#include <cstdio>\n__global__ void k() { printf(WORD); }\n"
        "int main(int n, char**) { k<<<1, 1>>>(); cudaDeviceSynchronize(); return n; }",
        "outer.rsp": "--options-file inner.rsp\n-x cu",
        "inner.rsp": r'-arch sm_52 -DWORD="\"a b\"" -cudart shared',
    }
    result = shell(
        "grkernel-nvcc -optf outer.rsp one.txt -run -run-args x,y", write(tmp_path, files)
    )
    assert (result.returncode, result.stdout) == (3, "a b"), result.stderr


def test_other_results_are_nvccs(tmp_path):
    write(tmp_path, {"k.cu": "__global__ void k(int* a) { *a = 1; }", "bad.cu": "int x = ;"})
    assert output_of("grkernel nvcc --version", tmp_path).startswith("nvcc: NVIDIA")
    assert output_of("grkernel nvcc -M k.cu", tmp_path).startswith("k.o : k.cu")
    output_of("grkernel nvcc -ptx -gencode arch=compute_50,code=sm_50 k.cu", tmp_path)
    assert ".loc" in (tmp_path / "k.ptx").read_text()
    failed = shell("grkernel nvcc -c bad.cu", tmp_path)
    assert (failed.returncode != 0, "bad.cu(1): error" in failed.stderr) == (True, True)


def test_machine_code_alone_gains_its_ptx(tmp_path):
    write(tmp_path, {"k.cu": "__global__ void k(int* a) { *a = 1; }"})
    output_of("grkernel nvcc -c k.cu --generate-code=arch=compute_90,code=[sm_90]", tmp_path)
    codes = {code.kind: code for code in read_binary((tmp_path / "k.o").read_bytes())}
    assert {kind: code.architecture for kind, code in codes.items()} == dict.fromkeys(
        ("cubin", "ptx"), "sm_90"
    )
    assert ".loc" in codes["ptx"].ptx


@pytest.mark.parametrize(
    ("words", "oldest"),
    [
        ("", 75),
        ("-arch=native", 80),
        ("-arch all", 75),
        ("--gpu-architecture=all-major", 75),
        ("-arch=compute_35 -code=sm_35,sm_50", 75),
        ("-arch=compute_80 -code sm_86", 80),
        ("-arch=sm_90a -G", 90),
        ("-arch=sm_80 -dlto", 80),
        ("-gencode arch=compute_80,code=lto_80", 80),
        ("-gencode 'code=sm_89,arch=compute_86' -gencode arch=compute_120,code=compute_120", 86),
        (r"-gencode=arch=compute_60,code=\"sm_60,compute_60\"", 75),
    ],
)
def test_nvcc_plans_ptx_for_the_oldest_architecture(tmp_path, words, oldest):
    options = arguments.parsed([*shlex.split(words), "--dryrun", "-dc", "k.cu"])
    plan = shell(shlex.join(nvcc.command(options)), write(tmp_path, {"k.cu": ""})).stderr
    assert min(map(int, re.findall(r"kind=ptx,sm=(\d+)", plan)), default=plan) == oldest
    assert "warning" not in plan


def test_nvccs_variables_and_other_tools_options(monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "-arch=sm_30")
    words = arguments.rewritten(arguments.parsed(["-Xptxas", "-arch=sm_30", "-Xlinker", "-G"]))
    assert words[1:] == ["-lineinfo", "-Xptxas", "-arch=sm_30", "-Xlinker", "-G", "-arch", "sm_75"]
    assert "NVCC_APPEND_FLAGS" not in nvcc.environment()


def test_an_options_file_that_names_itself_is_refused(tmp_path):
    result = shell("grkernel nvcc -optf loop", write(tmp_path, {"loop": "-optf loop"}))
    assert (result.returncode, "nest more than 15 deep" in result.stderr) == (1, True)


def test_a_missing_tool_is_named_with_its_fix(tmp_path, monkeypatch):
    no_path = 'PATH= "$(command -v grkernel)"'
    assert "apt install g++" in shell(f"{no_path} nvcc k.cu", tmp_path).stderr
    checks = json.loads(output_of(f"{no_path} doctor --json", tmp_path))["checks"]
    assert "apt install g++" in next(each["fix"] for each in checks if each["name"] == "programs")
    monkeypatch.setattr(tools.installation, "prefixes", lambda major: ())
    with pytest.raises(cu.UnsupportedError, match=r"pip install '.\[nvcc\]'"):
        cu.buildlibrary("void f() {}")


def test_only_an_executable_needs_a_shared_libpython(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, {"f.cpp": 'extern "C" int f() { return 5; }'}))
    monkeypatch.setitem(sysconfig.get_config_vars(), "LDVERSION", "0.0")
    with pytest.raises(cu.UnsupportedError, match=r"needs libpython0\.0.*`grkernel run` works"):
        nvcc.run(["f.cpp"])
    assert cu.buildlibrary(tmp_path / "f.cpp", options="-lcudart").f() == 5


def test_a_program_whose_python_has_gone_says_so(tmp_path):
    write(tmp_path, {"main.cpp": "int main() {}"})
    shutil.copytree(cu.__path__[0], tmp_path / "copy/grkernel")
    output_of("grkernel nvcc main.cpp -lcudart", tmp_path, {"PYTHONPATH": tmp_path / "copy"})
    write(tmp_path, {"copy/grkernel/__init__.py": "raise ImportError"})
    result = shell("./a.out", tmp_path)
    assert (result.returncode, "link the program again" in result.stderr) == (1, True)


def test_code_for_hopper_is_told_its_option(tmp_path):
    write(tmp_path, {"pairs.cu": "__global__ void __cluster_dims__(2) pairs() {}"})
    result = shell("grkernel nvcc -ptx pairs.cu", tmp_path)
    assert (result.returncode > 0, "the option -arch=sm_90a" in result.stderr) == (True, True)
