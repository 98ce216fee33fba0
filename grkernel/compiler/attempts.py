"""Builds one request: with NVRTC, the quickest way first, and then with nvcc.

When both fail, the error has the mistakes that both report, or else one compiler's errors and the
other's first. A missing semicolon, or a name that occurs nowhere else, is reported without nvcc.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from tempfile import TemporaryDirectory

from grkernel.compiler import cutlass, diagnostics, installation, nvrtc, probes
from grkernel.compiler.binaries.assemble import assemble
from grkernel.compiler.includes import Files, as_spelt, computed_include
from grkernel.compiler.nvcc import Nvcc
from grkernel.compiler.options import RELOCATABLE, Options
from grkernel.compiler.preparing.host_code import without_host_code
from grkernel.compiler.preparing.outline import Outline
from grkernel.compiler.refusals import closed
from grkernel.compiler.request import BuildRequest, BuildResult, CompilerOutput
from grkernel.compiler.standard_headers import aten_headers, implied_headers, with_long_int64
from grkernel.errors import CompileError, UnsupportedError
from grkernel.ptx.parse_module import without_symbols
from grkernel.ptx.scan import with_file_names

# `--minimal` saves a quarter of a small kernel's time by leaving these out.
_BEYOND_MINIMAL = re.compile(r"\b(?:cuda[A-Z]|CUDA|CU[a-z]|tex\w*[<(]|surf\w*[<(])|<<<")
_NVCC_MACRO = re.compile(r"\b__NVCC__\b")
_PYTORCH_HEADER = re.compile(r'#\s*include\s*[<"](ATen|c10|torch)/')

# Takes flags and name expressions.
_Compiler = Callable[[list[str], list[str]], CompilerOutput]


class Attempts:
    def __init__(
        self, files: Files, outline: Outline, options: Options, request: BuildRequest
    ) -> None:
        self._files, self._outline, self._options, self._request = files, outline, options, request
        self._origin = files.main.name
        self._flags = _flags(options, request)
        self._guesses = _likely_kernels(outline)
        self._refusals: dict[str, str] = {}

    def result(self) -> BuildResult | str:
        """Or the computed include that must be resolved first."""
        chosen, log = self._request.compiler or self._options.compiler, ""
        if chosen != "nvcc":
            if (output := self._with_nvrtc()).succeeded:
                return self._built(output, "nvrtc")
            if alias := self._alias_in(log := output.log):
                return alias
            if diagnostics.holds_for_nvcc(log):
                raise self._error(log)
            advice = partial(diagnostics.nvcc_advice, log, self._files.has_host_headers)
            if chosen:
                raise self._error(log, advice("pass compiler='nvcc'"))
        with TemporaryDirectory(prefix="grkernel-") as folder:
            try:
                nvcc = Nvcc(folder, self._files)
            except UnsupportedError as missing:
                if chosen:
                    raise
                raise self._error(log, advice(str(missing))) from None
            return self._with_nvcc(nvcc, log)

    def _with_nvrtc(self) -> CompilerOutput:
        """If all attempts fail, the one with the fewest errors."""
        files, options, request = self._files, self._options, self._request
        wanted = (*request.expressions, request.appendix, *options.macros, *options.flags)
        device_code = partial(without_host_code, files, self._outline, wanted)
        texts, is_strict = device_code(strict=False), False
        minimal = files.system_headers <= {"stdio.h", "math.h", "assert.h"} and not any(
            map(_BEYOND_MINIMAL.search, (*texts.values(), *wanted))
        )
        implied = aten_headers(" ".join((*texts.values(), *wanted)))
        minimal &= not implied
        failures: list[CompilerOutput] = []
        while True:
            output = self._retried(partial(self._run_nvrtc, texts, implied, minimal))
            if output.succeeded or self._alias_in(output.log):
                return output
            failures.insert(len(failures) if is_strict else 0, output)  # The first wins a tie.
            code = " ".join((*texts.values(), *wanted))
            needed = implied_headers(output.log, code, files.has_host_headers)
            fresh = [name for name in needed if name not in (*implied, *files.system_headers)]
            if fresh or minimal:
                implied, minimal = [*implied, *fresh], False
            elif not is_strict and (fewer := device_code(strict=True)) != texts:
                texts, is_strict = fewer, True
            else:
                return min(failures, key=lambda each: diagnostics.severity(each.log))

    def _run_nvrtc(
        self,
        texts: dict[str, str],
        implied: list[str],
        minimal: bool,
        flags: list[str],
        names: list[str],
    ) -> CompilerOutput:
        files = self._files
        if not any("__CUDACC_RTC__" in text for text in texts.values()):
            # Then __NVCC__ means any CUDA compiler. To define it would mislead NVIDIA's headers.
            texts = {name: _NVCC_MACRO.sub("__CUDACC__", text) for name, text in texts.items()}
        program = self._program(texts[self._origin], implied, files.pre_includes)
        headers = {name: texts[name] for name in files.headers} | files.aliases
        headers |= cutlass.replaced_headers(files.cutlass) if files.cutlass else {}
        folders = filter(None, (*installation.header_folders(), files.cutlass))
        flags = [*flags, *(f"--include-path={folder}" for folder in folders)]
        flags += ["--minimal"] if minimal else []
        if not self._options.has("default-device", "device-as-default-execution-space"):
            flags.append("--device-as-default-execution-space")
        if not self._options.has("device-int128"):
            flags.append("--device-int128")
        mended = with_long_int64() | headers
        output = nvrtc.compile_program(program, mended, flags, names)
        if not output.succeeded and "int64_t" in diagnostics.first_error(output.log):
            # Code that was written for NVRTC may rely on `int64_t` being `long long`.
            other = nvrtc.compile_program(program, headers, flags, names)
            output = other if other.succeeded else output
        if diagnostics.IN_THE_PTX.search(output.log):
            virtual = [flags[0].replace("=sm_", "=compute_"), *flags[1:]]
            ptx = nvrtc.compile_program(program, mended, virtual, names).ptx
            raise self._ptx_error(output.log, ptx)
        if output.succeeded and RELOCATABLE in flags and not self._request.is_for_types:
            ptx = self._linked(output.ptx, flags)
            return output._replace(ptx=ptx, cubin=self._assembled(ptx))
        return output

    def _with_nvcc(self, nvcc: Nvcc, nvrtc_log: str) -> BuildResult | str:
        pairs = zip(self._files.pre_includes, self._options.pre_includes, strict=True)
        first = [as_spelt(name, f'"{given}"') for name, given in pairs]
        main = self._files.main.with_real_headers()
        is_own = _PYTORCH_HEADER.search(main)  # nvcc reads the real one.
        implied = [] if is_own else aten_headers(" ".join((main, *self._request.expressions)))
        program = self._program(main, [f"{installation.OWN_HEADERS}/{x}" for x in implied], first)
        output, preprocessed = nvcc.preprocess(program, self._flags)
        if not output.succeeded:
            if alias := self._alias_in(output.log):
                return alias
            raise self._error(*diagnostics.chosen_log(nvrtc_log, output.log))
        if diagnostics.is_misspelt(nvrtc_log, preprocessed):
            raise self._error(nvrtc_log)
        inputs = nvcc.inputs(preprocessed)
        stamp = inputs.state() if inputs else os.urandom(8).hex()
        if not (output := self._retried(partial(self._run_nvcc, nvcc, program))).succeeded:
            raise self._error(*diagnostics.chosen_log(nvrtc_log, output.log))
        return self._built(output, "nvcc")._replace(inputs=tuple(inputs or ()), stamp=stamp)

    def _run_nvcc(
        self, nvcc: Nvcc, program: str, flags: list[str], names: list[str]
    ) -> CompilerOutput:
        output = nvcc.compile_ptx(program, flags, names)
        if not output.succeeded or self._request.is_for_types:
            return output
        ptx = self._linked(output.ptx, flags)
        assembled = nvcc.assemble(ptx, [flag for flag in flags if flag != RELOCATABLE])
        if diagnostics.IN_THE_PTX.search(assembled.log):
            raise self._ptx_error(assembled.log, ptx)
        if assembled.succeeded and installation.cuda_major() == 12:  # That driver needs NVRTC's.
            assembled = assembled._replace(cubin=self._assembled(ptx))
        return assembled._replace(log=output.log + assembled.log, ptx=ptx, symbols=output.symbols)

    def _retried(self, compiler: _Compiler) -> CompilerOutput:
        """Gives up on guessed names, and allows calls of the device runtime, where errors ask."""
        flags = self._flags
        while True:
            names = self._names()
            probed = (probes.probe(name) for name in names if not name.startswith("&"))
            if (output := compiler(flags, [*names, *probed])).succeeded:
                return output
            if self._guesses and diagnostics.only_names_failed(output.log):
                self._guesses = []
            elif RELOCATABLE not in flags and diagnostics.needs_device_runtime(output.log):
                flags = [*flags, RELOCATABLE]
            else:
                return output

    def _names(self) -> list[str]:
        return list(dict.fromkeys((*self._request.expressions, *self._guesses)))

    def _alias_in(self, log: str) -> str | None:
        return None if (alias := computed_include(log)) in self._files.aliases else alias

    def _program(self, main: str, implied: Sequence[str], pre_includes: list[str]) -> str:
        lines = [probes.PRELUDE, *(f"#include <{name}>" for name in implied)]
        lines += ['#line 1 "<options>"', *self._options.macros]
        lines += (f"#include {name}" for name in pre_includes)
        lines += [f'#line 1 "{self._origin}"', main]
        if self._request.appendix:
            lines += ["", f'#line 1 "{diagnostics.APPENDIX}"', self._request.appendix]
        return "\n".join(lines) + "\n\n"

    def _linked(self, ptx: str, flags: list[str]) -> str:
        """Ready for ptxas, as a whole program."""
        ptx = self._tidied(ptx)
        if RELOCATABLE in flags:
            ptx, self._refusals = closed(ptx)
        return ptx

    def _assembled(self, ptx: str) -> bytes:
        return assemble(ptx, self._origin, self._flags[0].partition("=")[2])

    def _tidied(self, ptx: str) -> str:
        """Without our variables, or the folder that compilers put before a name like <source>."""
        if ".debug_info" not in ptx:  # which would refer to them
            ptx = without_symbols(ptx, (probes.MANGLED_PREFIX, probes.NAME))
        main = self._origin
        return with_file_names(ptx, lambda name: main if name.endswith(f"/{main}") else name)

    def _built(self, output: CompilerOutput, compiler: str) -> BuildResult:
        names = self._names()
        symbols = dict(zip(names, output.symbols, strict=False))
        kernels = (symbols[name] for name in names if not name.startswith("&"))
        answers = dict(zip(kernels, output.symbols[len(names) :], strict=True))
        ptx, log = self._tidied(output.ptx), diagnostics.readable(output.log)
        return BuildResult(ptx, output.cubin, log, symbols, answers, self._refusals, compiler)

    def _error(self, log: str, note: str = "") -> CompileError:
        return diagnostics.compile_error(self._origin, log, self._options, note)

    def _ptx_error(self, log: str, ptx: str) -> CompileError:
        sources = {file.name: file.text for file in self._files.all()}
        return self._error(diagnostics.with_source_lines(log, self._tidied(ptx), sources))


def _flags(options: Options, request: BuildRequest) -> list[str]:
    """Those for both compilers. The target comes first."""
    target = request.target
    if not request.is_for_types:  # Only ptxas finds some mistakes, and it needs a real target.
        target = nvrtc.supported_target(options.target_for(target)).replace("compute", "sm")
    # 177 is "declared but never referenced", which is true of much once host code is gone.
    flags = [f"--gpu-architecture={target}", "--diag-suppress=177"]
    if not options.has("G", "device-debug"):
        flags.append("--generate-line-info")  # which also keeps the PTX in a cubin
    if not any("random-seed" in flag for flag in options.flags):
        flags.append("--frandom-seed=0")  # static variables keep their symbols in every module
    return [*flags, *(flag for flag in options.flags if flag != "--minimal")]


def _likely_kernels(outline: Outline) -> list[str]:
    """The kernels that can be named without knowing their types: no templates, no overloads."""
    count = Counter(kernel.name for kernel in outline.kernels if kernel.is_definition)
    templates = {kernel.name for kernel in outline.kernels if kernel.template or kernel.is_instance}
    return [name for name in count if count[name] == 1 and name not in templates]
