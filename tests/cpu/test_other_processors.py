"""The engine writes different code for processors without AVX-512."""

import pytest

import grkernel as cu
from grkernel.devices.cpu.executor import jit
from grkernel.devices.cpu.executor.support import support_ir
from grkernel.devices.cpu.heap import Heap
from grkernel.devices.cpu.program import Program
from grkernel.devices.cpu.translate import translate
from grkernel.devices.cpu.variant import Processor, Variant
from tests.behaviour.execution.random_kernels import PRELUDE, Writer, disagreements

ELF_AARCH64 = 183


@pytest.mark.parametrize("features", ["+avx2,+fma,+f16c", "+avx,+fma,+f16c"])
def test_random_kernels_agree_with_gxx(features, monkeypatch, tmp_path):
    host = jit.host_processor()
    if not set(features.split(",")) <= set(host.features.split(",")):
        pytest.skip(f"needs a processor with {features}")
    monkeypatch.setattr(jit, "host_processor", lambda: Processor(host.triple, "x86-64", features))
    first = 100 * len(features)
    assert list(disagreements(range(first, first + 8), tmp_path)) == []


def test_code_compiles_for_aarch64():
    jit.llvm.initialize_all_targets()
    jit.llvm.initialize_all_asmprinters()
    arm = Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
    modules = [support_ir()]
    for writer in map(Writer, range(4)):
        program = Program(cu.buildkernel(PRELUDE + writer.source, options="-w").ptx, Heap())
        variant = Variant(writer.name, writer.block, "bounds", (), arm)
        modules.append(translate(program.module.functions[writer.name], program.bodies, variant)[0])
    assert {jit.compile_ir(text, arm)[18] for text in modules} == {ELF_AARCH64}
