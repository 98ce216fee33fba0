"""Lists the public surface. `python -m tests.project.surface` pins it again, after an addition."""

import argparse
import ast
import inspect
import re
from importlib import import_module
from itertools import filterfalse
from pathlib import Path

import numpy as np

import grkernel as cu
from grkernel import polyglot, pytest_plugin
from grkernel.cli.main import COMMANDS
from grkernel.grcuda.namespace import Namespace

PINNED = Path(__file__).with_name("surface.txt")
SOURCE = "__global__ void k(float* a) { *a += 1; }"
NOT_PROTOCOLS = set(dir(object)) | {"__class_getitem__", "__post_init__", "__getnewargs__"}
WITH_MEMBERS = ("BLAS", "ML", "SPARSE", "Map", "chunk")
# What a step and its list have beyond the manual's tables is for the debugger's own use.
UNDOCUMENTED = re.compile(
    r"<step>\.(arrival|callers|following|frames|kept|mask|regions)|<steps>\.(?!warp|fault|cut|table)"
)


def returned_objects():
    """One of each kind that users get from a call, and cannot name."""
    kernel, array = cu.buildkernel(SOURCE), cu.DeviceArray("float", 1)
    with cu.capture() as graph:
        kernel(1, 1)(array)
    with cu.profile() as profile:
        kernel(1, 1)(array)
    tuned = cu.tune(kernel, array, grid=1, block=1, seconds=0.001, quiet=True)
    steps = cu.debug(kernel(1, 1), array)
    return {
        "launcher": kernel(1, 1),
        "device": cu.device(),
        "device.properties": cu.device().properties,
        "graph node": graph.nodes[0],
        "surface": cu.Texture(np.zeros(4, np.float32), surface=True).surface,
        "host function": cu.bind("libm.so.6", "cos(x: double): double"),
        "Map.arg()": cu.Map.arg("x"),
        "fused function": cu.fuse(abs),
        "profile": profile,
        "profile event": profile.events[0],
        "timing": tuned.timing,
        "tuned": tuned,
        "candidate": tuned.candidates[0],
        "analysis": cu.analyze(kernel(1, 1), array),
        "steps": steps,
        "step": steps[0],
    }


def parameters(function):
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return "(...)"
    empty = inspect.Parameter.empty
    plain = [p.replace(annotation=empty) for p in signature.parameters.values() if p.name != "self"]
    return re.sub(r"<.*?>", "...", str(inspect.Signature(plain)))


def members(label, owner):
    kind = owner if isinstance(owner, type) else type(owner)
    for name in dir(owner):
        member = inspect.getattr_static(owner, name, None)
        member = getattr(member, "__func__", member)
        if not name.startswith("_"):
            if not any(
                hasattr(base, name) for base in (tuple, Exception) if issubclass(kind, base)
            ):
                yield f"{label}.{name}" + parameters(member) * inspect.isfunction(member)
        elif name.endswith("__") and inspect.isfunction(member) and name not in NOT_PROTOCOLS:
            yield f"{label}.{name}" + parameters(member) * (name == "__call__")


def options(command):
    parser = argparse.ArgumentParser()
    import_module(f"grkernel.cli.{command}").add_arguments(parser)
    for action in parser._actions:
        for word in action.option_strings or [action.dest]:
            for choice in action.choices or [""]:
                yield f"$ grkernel {command} {word} {choice}".rstrip()


def torch_functions():
    """Read from the source, since PyTorch need not be installed."""
    folder = Path(cu.__file__).with_name("torch")
    for line in ast.parse((folder / "__init__.py").read_text()).body:
        for alias in line.names if isinstance(line, ast.ImportFrom) else ():
            module = ast.parse((folder / f"{line.module.rpartition('.')[2]}.py").read_text())
            (function,) = (each for each in module.body if getattr(each, "name", "") == alias.name)
            for node in ast.walk(function.args):
                node.annotation = None
            yield f"torch.{alias.name}({ast.unparse(function.args)})"


def surface():
    for name in filter(lambda name: name[0] != "_", dir(cu)):
        value = getattr(cu, name)
        if type(value) is Namespace:  # An earlier test's bindall made it.
            continue
        if isinstance(value, type):
            bases = [base.__name__ for base in value.__mro__ if issubclass(base, Exception)]
            yield from (f"{name} is a {base}" for base in bases[1:])
            is_made_by_users = name in ("DeviceArray", "Event", "Stream", "TensorMap", "Texture")
            yield name + (parameters(value.__init__) if is_made_by_users else "")
            yield from members(name, value)
        elif inspect.isroutine(value):
            yield name + parameters(value)
        else:
            yield name
            yield from members(name, value) if name in WITH_MEMBERS else ()
    for label, value in returned_objects().items():
        yield from filterfalse(UNDOCUMENTED.match, members(f"<{label}>", value))
    for label, module in {"nn": cu.nn, "random": cu.random, "polyglot": polyglot}.items():
        for name in module.__all__:
            value = getattr(module, name)
            is_class = isinstance(value, type)
            yield f"{label}.{name}" + ("" if is_class else parameters(value))
            yield from members(f"{label}.{name}", value) if is_class else ()
    yield from torch_functions()
    for command in COMMANDS:
        yield from options(command)
    plugin = Path(pytest_plugin.__file__).read_text()
    yield from (f"$ pytest {option}" for option in re.findall(r'"(--grkernel-[\w-]+)"', plugin))


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted(set(surface()))))
