"""Whatever text the engine is given, it translates it or raises a GrKernelError."""

import random
import re

import pytest

import grkernel as cu
from grkernel.compiler.image import Resources
from grkernel.devices.cpu.architectures import nearest
from grkernel.devices.cpu.executor import jit
from grkernel.devices.cpu.heap import Heap
from grkernel.devices.cpu.instruments import instruments_for
from grkernel.devices.cpu.kernel import CpuKernel
from grkernel.devices.cpu.program import Program
from grkernel.devices.cpu.translate import translate
from grkernel.devices.cpu.variant import Variant

SOURCE = r"""
struct Pair { int a; double b; };
__device__ int table[3] = {1, 2}, *last = table + 2;
__device__ __noinline__ Pair step(Pair p, int n) { return n ? step({p.a + 1, p.b * n}, n / 3) : p; }
extern "C" __global__ void __launch_bounds__(64) f(float4* v, int* out, int n) {
  __shared__ int s[64];
  int own[4] = {n, 1};
  s[threadIdx.x] = v[threadIdx.x].y * v[n].x + *last;
  if (__syncthreads_or(n)) own[n & 3] = __shfl_up_sync(~0u, s[n], 1) + __any_sync(~0u, n);
  while (atomicCAS(out, 0, own[n >> 2])) printf("%d", step({n, 1}, n).a);
  asm("vadd4.u32.u32.u32 %0, %0.b3210, %0, %0; add.cc.u32 %0, %0, 1; bar.arrive 1, 64;" : "+r"(n));
  asm("cp.async.ca.shared.global [%0], [%1], 4, %0;" :: "r"(n), "l"(out));
  asm("mbarrier.arrive.b64 _, [%0]; alloca.u64 %0, 8;" : "+l"(out));
  for (int j = threadIdx.x; j < n; j += 32) v[j].z += out[j % n];
  *out = n;
}"""
JUNK = ["", "0", "-1", "99999999999999999999", "1.5", "{", "}", "[", ",", ";", "%tid.x", "_", "!"]


def with_wrong_operands(ptx, generator):
    """One instruction stays well formed, but gets another's operands or fewer of its own."""
    pattern = r"(?m)^\s*([a-z]\S*)\s+(.*?);"
    target, other = (generator.choice(list(re.finditer(pattern, ptx))) for _ in range(2))
    operands, foreign, words = target[2].split(","), other[2].split(","), target[1].split(".")
    for items, pool in generator.sample([(operands, foreign), (words, other[1].split("."))], 1):
        start = generator.randrange(len(items))
        end = generator.choice([start, start + 1, None])
        items[start:end] = generator.sample(pool, generator.randrange(2))
    return f"{ptx[: target.start(1)]}{'.'.join(words)} {','.join(operands)}{ptx[target.end(2) :]}"


def damaged(ptx, generator):
    if generator.random() < 0.7:
        return with_wrong_operands(ptx, generator)
    tokens = re.findall(r"\s+|[\w$%]+|\.\w+|.", re.sub(r"(//|\.loc\s).*", "", ptx))
    places = [index for index, token in enumerate(tokens) if not token.isspace()]
    for _ in range(generator.choice([1, 1, 2])):
        index = generator.choice(places)
        alike = [token for token in tokens if token[:1] == tokens[index][:1]]
        choices = generator.choice([JUNK, tokens, alike, alike])
        end = index + generator.choice([1, 1, 1, 2, 3])
        tokens[index:end] = [generator.choice(choices), *[""] * (len(tokens[index:end]) - 1)]
    return "".join(tokens)


def translates(ptx, level):
    try:
        program = Program(ptx, Heap())
        CpuKernel(program, "f", Resources(), nearest(80))
        variant = Variant("f", (64, 1, 1), level, (), jit.host_processor())
        with program.explaining_refusals("f"):
            text, _ = translate(
                program.module.functions["f"],
                program.bodies,
                variant,
                instruments_for(level, program, program.module.functions["f"]),
            )
    except cu.GrKernelError:
        return False
    jit.llvm.parse_assembly(text).verify()
    return True


@pytest.mark.parametrize("level", ["bounds", pytest.param("all", marks=pytest.mark.long)])
def test_damaged_ptx_raises_only_our_errors(level):
    ptx, generator = cu.buildkernel(SOURCE).ptx, random.Random(level)
    assert translates(ptx, level)
    outcomes = {translates(damaged(ptx, generator), level) for _ in range(150)}
    assert outcomes == {True, False}


def test_deep_nesting_is_refused():
    header = ".version 8.0\n.target sm_80\n.address_size 64\n"
    program = Program(header + ".entry f() " + "{" * 5000 + "}" * 5000, Heap())
    with pytest.raises(cu.CompileError, match="nest more than"):
        program.bodies.of(program.module.functions["f"])
