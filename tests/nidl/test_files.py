import pytest

from grkernel import SignatureError
from grkernel.nidl.files import parse_file
from grkernel.nidl.mangle import symbol_of
from grkernel.nidl.parser import parse_host_signature


def listed(text):
    return {name: str(each) for name, each in parse_file(text, "x.nidl").signatures.items()}


def test_groups_decide_the_names_and_the_symbols():
    has_kernels, signatures = parse_file(
        """// one
        kernels aa:bb { f(x: out pointer float, y: inout pointer float) /* two */ }
        kernels { g() }  ckernels { kernels(n: sint32) }  ckernels {}""",
        "x.nidl",
    )
    assert has_kernels
    symbols = {name: symbol_of(each) for name, each in signatures.items()}
    assert symbols == {"f": "_ZN2aa2bb1fEPfS1_", "g": "_Z1gv", "kernels": "kernels"}


def test_a_result_that_is_a_pointer_does_not_swallow_the_next_name():
    assert listed("chostfuncs { a(): pointer b /* c */ (): pointer float in(): void }") == {
        "a": "a(): inout pointer void",
        "b": "b(): inout pointer float",
        "in": "in()",
    }


def test_template_instances_keep_their_arguments():
    assert list(listed("kernels a { f<int>(n: sint32) f<a::B<2>>() }")) == ["f<int>", "f<a::B<2>>"]


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ("kernels {\n  f(x: flaot)\n}", "2:8", "did you mean 'float'"),
        ("kernels {\n  f(),\n  g()\n}", "2:6", "unexpected ','"),
        ("kernels {\n  cxx f()\n}", "2:3", "a function"),
        ("kernels {\n  f()\n", "2:6", "ends early"),
        ("kernel { }", "1:1", "'ckernels'"),
        ("kernels { f() }\n hostfuncs { g(): void }", "2:2", "not both"),
        ("kernels a { f() }\nkernels b { f() }", "2:13", "twice"),
        ("ckernels a { }", "1:10", "no namespace"),
        ("kernels { f(): float }", "1:14", "no result"),
        ("hostfuncs { f() }", "1:13", "needs its result"),
    ],
)
def test_errors_give_file_line_and_column(text, place, words):
    with pytest.raises(SignatureError, match=f"^x.nidl:{place}: .*{words}"):
        parse_file(text, "x.nidl")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("f(POINTER, SINT32): DOUBLE", "f(arg0: inout pointer void, arg1: sint32): double"),
        ("FLOAT(Double: [float]): VOID", "FLOAT(Double: inout pointer float)"),
        ("cxx a:b::f(): string", "cxx a::b::f(): in pointer char"),
    ],
)
def test_host_signatures(text, expected):
    assert str(parse_host_signature(text)) == expected


def test_a_host_signature_needs_a_result():
    with pytest.raises(SignatureError, match="needs its result"):
        parse_host_signature("f(x: float)")
