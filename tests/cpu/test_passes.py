"""Each pass, from a few lines of PTX to the IR that `GRKERNEL_DUMP_IR` prints after it."""

import textwrap

import pytest

import grkernel as cu
from grkernel.devices.cpu import translate as pipeline
from grkernel.devices.cpu.debugging.dump import STAGES
from grkernel.devices.cpu.heap import Heap
from grkernel.devices.cpu.instruments import instruments_for
from grkernel.devices.cpu.passes.graph import BasicBlock, instructions_in
from grkernel.devices.cpu.program import Program
from grkernel.devices.cpu.variant import PointerParameter, Processor, Variant
from grkernel.ptx.operands import Label, Register

POINTERS = tuple(
    PointerParameter(at, name, 8 * at, 4, False, 8 * at, False) for at, name in enumerate("xy")
)
TWICE = ".func (.reg .b32 out) twice(.reg .b32 in) { add.u32 out, in, in; ret; }"
BRANCH = """
    mov.u32 a, %tid.x; setp.lt.u32 p, a, 5; mov.u32 b, 1;
    @p bra join; mov.u32 b, 2;
    join: st.shared.u32 [s], b;
"""
LOOP = "top: add.u32 a, a, 1; setp.lt.u32 p, a, 9; @p bra top; st.shared.u32 [s], a;"


def translate(body, functions="", level="bounds"):
    ptx = f""".version 8.0\n.target sm_80\n.address_size 64\n{functions}
        .entry k(.param .u64 x, .param .u64 y) {{
            .reg .b32 a, b, c; .reg .b64 u, v, w; .reg .pred p; .shared .align 4 .b8 s[256];
            {body}
        }}"""
    program = Program(ptx, Heap())
    variant = Variant("k", (64, 1, 1), level, POINTERS, Processor("", "", "+avx2"))
    instruments = instruments_for(level, program, program.kernel("k"))
    pipeline.translate(program.module.functions["k"], program.bodies, variant, instruments)


@pytest.fixture
def after(monkeypatch, capsys):
    def printed(stage, *arguments, **options):
        monkeypatch.setenv("GRKERNEL_DUMP_IR", stage)
        translate(*arguments, **options)
        return capsys.readouterr().err.split(f"; k: {stage}\n")[1].strip()

    return printed


def text(lines):
    return textwrap.dedent(lines).strip()


def test_a_temporary_keeps_its_alignment_when_a_depot_is_split(after):
    body = """.local .align 8 .b8 __local_depot0[16]; .reg .b64 %SPL; mov.u64 %SPL, __local_depot0;
        add.u64 u, %SPL, 4; st.local.u64 [%SPL+8], u;"""
    assert "st.local.u64 [__local_depot0'3], u" in after("inline_calls", body)


def test_the_printer_shows_guards_offsets_vectors_and_floats(after):
    body = "@!p ld.shared.v2.u32 {a, b}, [s+8]; mov.f32 c, 0f3F800000; st.u32 [u+-4], -1;"
    assert after("inline_calls", body) == text("""
        function k
          @!p a, b = ld.shared.v2.u32 [s+8]
          c = mov.f32 0f3F800000
          st.u32 [u-4], -1
        return:
    """)


def test_each_inlined_call_has_its_own_registers_and_labels(after):
    assert after("inline_calls", "call (b), twice, (a); call (c), twice, (b);", TWICE) == text("""
        function k
          in = mov.b32 a
          out = add.u32 in, in
          bra return
        return:
          b = mov.b32 out
        after_call:
          in'2 = mov.b32 b
          out'2 = add.u32 in'2, in'2
          bra return'2
        return'2:
          c = mov.b32 out'2
        after_call'2:
        return'3:
    """)


def test_recursion_stays_a_call_until_it_is_linked(after):
    program = "call f;", ".func f() { .reg .pred q; @q call f; ret; }"
    assert after("inline_calls", *program).count("  call f") == 2
    linked = after("link_subroutines", *program)
    assert "call f" not in linked
    assert linked.count("  bra subroutine'2\n") == 2
    assert "host.overflow" in linked


@pytest.mark.parametrize(
    ("use", "expected"),
    [("ld.param.b32 b, [t];", "%t = mov.b32 a"), ("mov.u64 u, t;", "st.local.b32 [t], a")],
)
def test_a_parameter_becomes_a_register_unless_its_address_is_taken(after, use, expected):
    assert expected in after("promote_parameters", f".param .b32 t; st.param.b32 [t], a; {use}")


def test_a_matrix_load_becomes_plain_loads_after_the_warp_has_met(after):
    lowered = after("lower_matrices", "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {a}, [u];")
    assert lowered.index("bar.warp.sync") < lowered.index("ld.shared") < lowered.index("a = matrix")


def test_a_guard_becomes_a_select_or_a_branch(after):
    assert after("expand_instructions", "@p add.u32 a, a, 1; @p st.u32 [u], a;") == text("""
        function k
          a'2 = add.u32 a, 1
          a = selp.b32 a'2, a, p
          @!p bra after_guard
          st.u32 [u], a
        after_guard:
        return:
    """)


def test_the_carry_flag_becomes_a_register_and_hints_go(after):
    body = "add.cc.u32 a, a, 1; prefetch.global.L2 [u]; addc.u32 b, b, 0;"
    assert after("expand_instructions", body) == text("""
        function k
          a, %carry = addc.cc.u32 a, 1, 0
          b, _ = addc.u32 b, 0, %carry
        return:
    """)


def test_what_the_size_of_the_thread_block_decides_is_a_constant(after):
    body = """mov.u32 a, %tid.x; shr.s32 b, a, 31; setp.lt.u32 p, a, 64; setp.lt.u32 p, a, 63;
        mad.lo.s32 c, %ctaid.x, 64, a; shr.s32 b, c, 31; add.s32 b, c, 1; shr.s32 b, b, 31;"""
    assert after("fold_ranges", body) == text("""
        function k
          a = mov.u32 %tid.x
          b = mov.b32 0
          p = mov.pred 1
          p = setp.lt.u32 a, 63
          c = mad.lo.s32 %ctaid.x, 64, a
          b = mov.b32 0
          b = add.s32 c, 1
          b = shr.s32 b, 31
        return:
    """)


def test_the_graph_joins_chains_and_drops_dead_code(after):
    body = "@p ret; mov.u32 a, 1; bra next; mov.u32 a, 2; next: mov.u32 b, a;"
    assert after("build_graph", body) == text("""
        b0:
          if p goto exit else b1
        b1:
          a = mov.u32 1
          b = mov.u32 a
          goto exit
    """)


def test_a_join_is_ordered_after_both_arms(after):
    body = "@p bra arm; mov.u32 a, 1; join: mov.u32 b, a; ret; arm: mov.u32 a, 2; bra join;"
    assert after("order_blocks", body) == text("""
        b0:
          if p goto b2 else b1
        b1:
          a = mov.u32 1
          goto b3
        b2:
          a = mov.u32 2
          goto b3
        b3:
          b = mov.u32 a
          goto exit
    """)


def test_a_loop_with_two_back_edges_gets_one_latch(after):
    ordered = after("order_blocks", "mov.u32 a, 0; top: @p bra top; mov.u32 b, 1; @p bra top;")
    assert ordered.endswith("b3:  // latch\n  goto b1")
    assert ordered.count("goto b1") == 2


def test_a_barrier_is_the_last_basic_block(after):
    placed = after("place_yield_points", "bar.sync 0; mov.u32 a, 1;")
    assert placed.endswith("b2:  // yields: barrier\n  goto b1")


@pytest.mark.parametrize(
    ("read", "spins"),
    [
        ("ld.global.u32 a, [u];", False),
        ("ld.volatile.global.u32 a, [u];", True),
        ("ld.acquire.gpu.global.u32 a, [u];", True),
        ("membar.gl; ld.global.u32 a, [u];", True),
        ("atom.global.exch.b32 a, [u], 1;", True),
        ("atom.global.exch.b32 b, [u], 1;", False),
    ],
)
def test_a_loop_yields_if_it_branches_on_what_another_thread_may_write(after, read, spins):
    placed = after("place_yield_points", f"top: {read} setp.eq.u32 p, a, 0; @p bra top;")
    assert ("yields: spin" in placed) == spins


def test_only_registers_that_cross_basic_blocks_are_variables(after):
    body = "mov.u32 a, 1; add.u32 a, a, b; bar.sync 0; st.shared.u32 [s], a;"
    assert after("find_liveness", body).startswith(
        text("""
        b0:
          b = undefined
          a = mov.u32 1
          a'2 = add.u32 a, b
          %vote = mov.pred 0
          a'3 <- a'2
          goto b2
        b1:
          st.shared.u32 [s], a'3
    """)
    )


@pytest.mark.parametrize(
    ("instruction", "uniformity"),
    [
        ("mov.u32 b, %ntid.x", "constant 64"),
        ("mov.u32 b, %ctaid.x", "uniform"),
        ("mad.lo.u32 b, a, 12, 5", "stride 12"),
        ("sub.u32 b, 7, a", "stride -1"),
        ("mul.lo.u32 b, a, a", "varying"),
        ("ld.shared.u32 b, [s]", "uniform"),
        ("atom.shared.add.u32 b, [s], 1", "varying"),
        ("shfl.sync.idx.b32 b, a, 0, 31, -1", "uniform"),
        ("shfl.sync.down.b32 b, a, 1, 31, -1", "varying"),
    ],
)
def test_uniformity(after, instruction, uniformity):
    lines = after("find_frontiers", f"mov.u32 a, %tid.x; {instruction};").splitlines()
    assert lines[2].split("  // ")[1] == uniformity


def test_a_variable_set_under_a_divergent_branch_is_varying(after):
    assert after("find_frontiers", BRANCH).endswith(
        text("""
        b1:  // frontier: b2
          b'3 = mov.u32 2  // constant 2
          b'2 <- b'3  // varying
          goto b2
        b2:
          st.shared.u32 [s], b'2
          goto exit
    """)
    )
    uniform = after("find_frontiers", BRANCH.replace("%tid.x", "%ctaid.y"))
    assert "frontier" not in uniform
    assert "varying" not in uniform


@pytest.mark.parametrize(
    ("address", "region"),
    [
        ("add.u64 w, v, 8", "y"),
        ("and.b64 w, u, -16", "x"),
        ("selp.b64 w, u, u, p", "x"),
        ("cvta.shared.u64 w, s", "s"),
        ("selp.b64 w, u, v, p", None),
        ("sub.u64 w, u, v", None),
        ("ld.u64 w, [u]", None),
    ],
)
def test_pointer_provenance(monkeypatch, address, region):
    seen = {}
    monkeypatch.setattr(pipeline, "_after", lambda kernel, stage, ir: seen.update({stage: ir}))
    translate(f"ld.param.u64 u, [x]; ld.param.u64 v, [y]; {address}; st.u32 [w], 0;")
    *_, store = instructions_in(seen["final"].blocks)
    found = seen["final"].rules.provenance.region(store)
    assert (found and found.name) == region


def test_the_sanitizer_follows_a_value_from_shared_memory(after):
    body = "ld.param.u64 u, [x]; ld.shared.u32 a, [s]; st.global.u32 [u], a;"
    assert "sanitizer" not in after("final", body)
    assert after("instrument", body, level="all") == text("""
        b0:
          u = ld.param.u64 [x]
          a = ld.shared.u32 [s]
          %origin = sanitizer.loaded.whole a
          sanitizer.use %origin
          st.global.u32 [u], a
          goto exit
    """)


def edit_code(change):
    return lambda routines: change(next(iter(routines.values())))


def drop_labels(code):
    code[:] = [item for item in code if not isinstance(item, Label)]


def guard_the_first(code):
    code[0] = code[0]._replace(guard=Register("q", "pred"))


@pytest.mark.parametrize(
    ("name", "damage", "complaint"),
    [
        ("inline_calls", edit_code(drop_labels), "label is not defined exactly once: @p bra top"),
        ("expand_instructions", edit_code(guard_the_first), "a guard is left: @q a = mov"),
        ("build_graph", lambda blocks: blocks.pop(), "branches out of the graph"),
        ("build_graph", lambda blocks: blocks[0].successors.append(BasicBlock()), "b0 branches"),
        ("order_blocks", lambda result: result[0].reverse(), "branches backwards, but is no latch"),
        ("place_yield_points", lambda blocks: blocks.reverse(), "b0 has the index"),
        ("find_liveness", lambda blocks: blocks[0].copies.clear(), "b0 leaves a undefined for b1"),
        ("find_liveness", lambda blocks: blocks[1].instructions.pop(0), "reads an undefined"),
        ("find_frontiers", lambda found: found.frontier.update({2: 1}), "wait at an earlier"),
    ],
)
def test_the_verifier_names_the_pass_that_broke_the_ir(monkeypatch, name, damage, complaint):
    correct = getattr(pipeline, name)

    def broken(*arguments):
        result = correct(*arguments)
        damage(result or arguments[0])
        return result

    monkeypatch.setattr(pipeline, name, broken)
    with pytest.raises(AssertionError, match=f"invalid IR after {name}: .*{complaint}"):
        translate(f"mov.u32 a, 0; {LOOP}")


def test_every_stage_is_dumped_even_for_a_cached_kernel(monkeypatch, capsys):
    def launch():
        kernel = cu.buildkernel('extern "C" __global__ void dumped(int* a) { *a = 1; }')
        with cu.check("all"):
            kernel(1, 1)(cu.DeviceArray("int", 1))
        return capsys.readouterr().err

    assert launch() == ""
    monkeypatch.setenv("GRKERNEL_DUMP_IR", "all")
    dumps = [part.split("\n", 1) for part in launch().split("; dumped: ")[1:]]
    assert tuple(stage for stage, _ in dumps) == STAGES
    assert "@kernel(" in dumps[-1][1]


def test_an_unknown_stage_is_refused(monkeypatch):
    monkeypatch.setenv("GRKERNEL_DUMP_IR", "llvm,parse")
    with pytest.raises(cu.ArgumentError, match=r"some of inline_calls, .* got 'parse'"):
        translate("")
