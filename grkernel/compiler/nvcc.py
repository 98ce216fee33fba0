"""Runs nvcc on a source's device code, for what NVRTC cannot build.

The user's files go to a scratch folder as they were first read, with `#line` for their real names.
All other headers are the machine's own. Macros and folders stay out of the command line, which
nvcc hands to a shell.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from grkernel.compiler import diagnostics, installation, probes
from grkernel.compiler.includes import Files
from grkernel.compiler.inputs import Inputs, inputs_of
from grkernel.compiler.request import CompilerOutput
from grkernel.ptx.parse_module import read_module
from grkernel.ptx.scan import find_names

_ALWAYS = ("--expt-relaxed-constexpr", "--extended-lambda")
_FOR_NVRTC = re.compile(r"--?(device-(as-|int|float)|default-device|builtin-|pch|no-cache)")
_MACRO = re.compile(r"--(define|undef)(?:ine)?-macro=([^=]+)=?(.*)")
_INCLUDED = re.compile(r'(#include "|__has_include\s*\(\s*")([^"\n]+)')


def run_nvcc(
    command: Sequence[str], variables: Mapping[str, str], folder: Path | None = None
) -> subprocess.CompletedProcess[bytes]:
    with subprocess.Popen(
        command,
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        process_group=0,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            output, errors = process.communicate()
        except BaseException:  # After Ctrl-C, nvcc's own children must end too.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


class Nvcc:
    def __init__(self, folder: str, files: Files) -> None:
        """Raises UnsupportedError if nvcc or g++ is not installed."""
        self._folder = Path(folder)
        self._paths = {name: f"{probes.PREFIX}_{at}.h" for at, name in enumerate(files.headers)}
        self._tools = [str(installation.nvcc_path()), installation.gxx_path()]
        for name, file in files.headers.items():
            self._write(self._paths[name], f'#line 1 "{name}"\n{file.with_real_headers()}')
        # A computed include names its alias as a file, and `..` in that must stay in the folder.
        aliases = "aliases/" * (1 + max((name.count("..") for name in files.aliases), default=0))
        for alias, text in files.real_aliases().items():
            self._write(aliases + alias.replace(" ", "", 1), text)  # as g++ spells it
        own = (self._folder, self._folder / aliases, *installation.nvcc_header_folders())
        search = filter(None, (*own, files.cutlass, os.environ.get("CPATH")))
        self._environment = {"CPATH": ":".join(map(str, search)), "TMPDIR": ".", "LC_ALL": "C"}

    def preprocess(self, text: str, flags: Sequence[str]) -> tuple[CompilerOutput, str]:
        output = self._compile("-E", text, flags)
        return output, self._result().decode(errors="replace")

    def inputs(self, preprocessed: str) -> Inputs | None:
        """Those beyond the user's own files."""
        entered = re.findall(r'(?m)^# 1 "(/.*)" 1\b', preprocessed)
        paths = {re.sub(r"\\(.)", r"\1", path) for path in entered}
        read = (path for path in paths if not path.startswith(f"{self._folder}/"))
        return inputs_of([], read, self._tools)

    def compile_ptx(self, text: str, flags: Sequence[str], names: Sequence[str]) -> CompilerOutput:
        """Each name expression initialises a variable, so that the PTX tells its symbol."""
        lines = (f"__device__ auto {probes.NAME}{at} = {name};" for at, name in enumerate(names))
        text += "\n".join((f'#line 1 "{diagnostics.NAME_MAP}"', *lines))
        if not (output := self._compile("-ptx", text, flags)).succeeded:
            return output
        ptx = self._result().decode(errors="replace")
        # Symbols with internal linkage hold a hash of the scratch folder's path.
        ptx = re.sub(r"(_INTERNAL_|_GLOBAL__N__)[0-9a-f]{8}", r"\g<1>00000000", ptx)
        # In relocatable code they also get a prefix, which states its length.
        ptx = re.sub(r"__nv_static_(\d+)_(\w+)", lambda m: m[2][int(m[1]) + 1 :], ptx)
        variables = read_module(ptx).variables
        found = (variables.get(f"{probes.NAME}{at}") for at in range(len(names)))
        values = (each.initialiser.text if each and each.initialiser else "" for each in found)
        symbols = tuple("".join(find_names(value)[-1:]) for value in values)
        return output._replace(ptx=ptx, symbols=symbols)

    def assemble(self, ptx: str, flags: Sequence[str]) -> CompilerOutput:
        (self._folder / "source.ptx").write_text(ptx, "utf-8")
        output = self._run("-cubin", "source.ptx", flags)
        log = output.log.replace("ptxas source.ptx,", "ptxas application ptx input,")
        return output._replace(log=log, cubin=self._result())

    def _compile(self, stage: str, text: str, flags: Sequence[str]) -> CompilerOutput:
        macros = filter(None, map(_MACRO.fullmatch, flags))
        lines = (f"#{m[1]} {m[2]} {m[3] if m[0].count('=') > 1 else 1}\n" for m in macros)
        self._write("macros.h", "#pragma GCC system_header\n" + "".join(lines))
        self._write("source.cu", text)
        host = "-Xcompiler=-imacros,macros.h,-fno-diagnostics-show-caret"
        return self._run(stage, "source.cu", [*flags, *_ALWAYS, host])

    def _run(self, stage: str, file: str, flags: Sequence[str]) -> CompilerOutput:
        kept = (flag for flag in flags if not _FOR_NVRTC.match(flag) and not _MACRO.match(flag))
        (self._folder / "out").unlink(missing_ok=True)
        command = [self._tools[0], stage, file, "-o", "out", *kept]
        ran = run_nvcc(command, os.environ | self._environment, self._folder)
        log = (ran.stderr + ran.stdout).decode(errors="replace")
        return CompilerOutput(not ran.returncode, diagnostics.in_nvrtc_form(log))

    def _write(self, name: str, text: str) -> None:
        text = _INCLUDED.sub(lambda match: match[1] + self._paths.get(match[2], match[2]), text)
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n", "utf-8", "surrogateescape")

    def _result(self) -> bytes:
        return path.read_bytes() if (path := self._folder / "out").exists() else b""
