"""Builds sources into a shared object, through the disk cache, and loads it."""

from __future__ import annotations

import ctypes
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from grkernel import progress
from grkernel.compiler import cache, installation, versions
from grkernel.compiler.inputs import Inputs, inputs_of, settings
from grkernel.compiler.nvcc import run_nvcc
from grkernel.compiler.preparing.text import STRING_ORIGIN, cleaned
from grkernel.errors import CompileError
from grkernel.grcuda.reloading import refuse_rebuilt_dependencies
from grkernel.programs import arguments, nvcc, toolkit, tools
from grkernel.programs.arguments import Option, has
from grkernel.programs.staging import Stage, folders_in, is_plain

MAX_SAVED_TEXTS = 200

# -Bsymbolic: as in an executable, the code's own `error` or `y0` wins over the C library's.
_AS_SHARED_OBJECT = (
    "-shared",
    "-Xcompiler=-fPIC,-fvisibility=default",
    "-Xlinker=-Bsymbolic,--trace",
)

_libc = ctypes.CDLL(None)
_libc.dlopen.restype, _libc.dlerror.restype = ctypes.c_void_p, ctypes.c_char_p


class SharedObject(NamedTuple):
    data: bytes
    log: str  # the compiler's warnings, unless it came from the cache


def build(source: Path | str, words: Sequence[str], is_whole: bool = True) -> SharedObject:
    """`source` is a file or CUDA text. `words` are for nvcc, and may name more files.

    Unless it `is_whole`, it may use symbols that only the process has, such as Python's.
    """
    if isinstance(source, str):
        path, words = saved(source), [*words, "-I."]
    else:
        path = source.absolute()
    linking = [*_AS_SHARED_OBJECT, *["-Xlinker=--no-undefined"] * is_whole]
    options = _completed(arguments.parsed([str(path), *words, *linking]))
    return _built(source, path, options, (), [os.getcwd()])


def build_object(path: Path, words: Sequence[str], for_gxx: Sequence[str] = ()) -> tuple[Path, str]:
    """An object file for `build`, and the compiler's warnings. It is cached for any folder."""
    options = _completed(arguments.parsed([str(path), *words, "-c", "-Xcompiler=-fPIC"]))
    folders = folders_in(options, "-I", "-isystem", "-include")
    data, log = _built(path, path, options, for_gxx, [*folders, *for_gxx])
    return _kept(data, f"{path.stem}.o"), log


def _built(
    source: Path | str, path: Path, options: list[Option], for_gxx: Sequence[str], facts: list[str]
) -> SharedObject:
    gxx = versions.of_file(installation.gxx_path())
    line = [*nvcc.command([]), *arguments.rewritten(options)]
    key = cache.key("built shared object", ascii([*facts, gxx, *settings(), *line]))
    found = _cached(key) or _compiled(options, for_gxx, key)
    log = found.log.replace(str(path), STRING_ORIGIN) if isinstance(source, str) else found.log
    if not found.data:
        name = "the source" if isinstance(source, str) else source
        raise CompileError(f"nvcc cannot build {name}:\n{log}{nvcc.advice(log)}".rstrip(), log)
    return found._replace(log=log)


def in_memory_file(data: bytes) -> int:
    """Its descriptor. Clearing the cache cannot take such a file away, and a crash leaves none."""
    descriptor = os.memfd_create("grkernel")
    with open(descriptor, "wb", closefd=False) as file:
        file.write(data)
    return descriptor


def load(descriptor: int) -> ctypes.CDLL:
    """The file stays open, since reports of mistakes read their line numbers from it."""
    path = f"/proc/{os.getpid()}/fd/{descriptor}"
    refuse_rebuilt_dependencies(path, "the code")
    # Unlike `CDLL`, this releases the GIL, which threads that a constructor starts may need.
    if not _libc.dlopen(os.fsencode(path), os.RTLD_NOW):
        raise CompileError(f"cannot load what nvcc built: {os.fsdecode(_libc.dlerror())}")
    return ctypes.CDLL(path)


def saved(text: str, name: str = "source.cu") -> Path:
    """Text goes in a file that lasts, from which reports can quote its lines."""
    return _kept(cleaned(text, STRING_ORIGIN).encode(), name)


def _kept(data: bytes, name: str) -> Path:
    path = Path(tools.cache_folder("sources"), hashlib.sha256(data).hexdigest()[:16], name)
    path.parent.mkdir(exist_ok=True)
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(data)
        os.replace(file.name, path)
        with suppress(OSError):  # Another process may be trimming too.
            for old in sorted(path.parents[1].iterdir(), key=os.path.getmtime)[:-MAX_SAVED_TEXTS]:
                shutil.rmtree(old)
    return path


def _completed(options: list[Option]) -> list[Option]:
    added = []
    if not has(options, "-arch", "-gencode"):
        added.append("-arch=native")
    links_more = any(name.endswith((".o", ".a")) or name.startswith("-l") for name, _ in options)
    if not links_more and not has(options, "-rdc", "-c"):
        added.append("--no-device-link")  # It would take time, and find nothing to link.
    return [*options, *arguments.options_in(added)]


def _cached(key: str) -> SharedObject | None:
    header, _, data = (cache.load(key) or b"").partition(b"\n")
    if not header:
        return None
    *inputs, state = json.loads(header)
    return SharedObject(data, "") if Inputs(*inputs).state() == state else None


@progress.shown("building with nvcc")
def _compiled(options: list[Option], for_gxx: Sequence[str], key: str) -> SharedObject:
    """With no data if it fails."""
    parent = os.path.realpath(tempfile.gettempdir())
    with tempfile.TemporaryDirectory(
        prefix="grkernel-", dir=parent if is_plain(parent) and parent.isascii() else "/tmp"
    ) as scratch:
        result, rules = Path(scratch, "result.so"), Path(scratch, "headers.d")
        rules.touch()
        started = rules.stat().st_ctime_ns
        stage = Stage(Path(scratch), [Option("-L", f"{toolkit.folder()}/lib"), *options], for_gxx)
        command = nvcc.command(stage.options)
        # Each run of g++ appends the headers that it read. nvcc's -MD keeps one file's only.
        variables = {**nvcc.environment(), "TMPDIR": scratch, "SUNPRO_DEPENDENCIES": str(rules)}
        ran = run_nvcc([*command, "-o", str(result)], variables)
        log = ran.stderr.decode(errors="replace")
        if ran.returncode or not result.exists():
            return SharedObject(b"", log)
        data, headers = result.read_bytes(), _files_in(os.fsdecode(rules.read_bytes()))
        traced = os.fsdecode(ran.stdout).splitlines()  # from --trace
        linked = [os.path.realpath(path) if path.startswith(scratch) else path for path in traced]
    words = [word for option in options for word in option if word]
    inputs = inputs_of(words, [*headers, *stage.copies], [command[0], *linked])
    if headers and inputs and all(os.stat(path).st_ctime_ns <= started for path in inputs.files):
        cache.store(key, json.dumps([*inputs, inputs.state()]).encode() + b"\n" + data)
    return SharedObject(data, log)


def _files_in(rules: str) -> list[str]:
    """The words of a makefile, without its escapes."""
    words = re.findall(r"(?:\\[ #]|\S)+", rules)
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in words]
