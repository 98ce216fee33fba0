"""Compiles a source, through the disk cache."""

from __future__ import annotations

import marshal
import os
from functools import cached_property

from grkernel import activity, progress
from grkernel.compiler import cache, cutlass, versions
from grkernel.compiler.includes import Files
from grkernel.compiler.inputs import Inputs
from grkernel.compiler.options import Options
from grkernel.compiler.preparing.outline import Outline
from grkernel.compiler.request import BuildRequest, BuildResult
from grkernel.errors import CompileError

MAX_COMPUTED_INCLUDES = 200


class Builder:
    def __init__(self, files: Files, options: Options) -> None:
        self.files = files
        self.options = options

    @cached_property
    def outline(self) -> Outline:
        return Outline(self.files.all())

    def build(self, request: BuildRequest) -> BuildResult:
        """A cache entry is the result, or the name of a header to add before asking again."""
        for _ in range(MAX_COMPUTED_INCLUDES):
            if not isinstance(entry := self._entry(request), str):
                return entry
            self.files.add_computed(entry)
            self.__dict__.pop("outline", None)
        raise CompileError(
            f"{self.files.main.name} includes more than {MAX_COMPUTED_INCLUDES} headers "
            "through macros"
        )

    def _entry(self, request: BuildRequest) -> BuildResult | str:
        with activity.span("compile", self.files.main.name, detail="NVRTC, cache hit") as span:
            key = self.key(request)
            stored = marshal.loads(data) if (data := cache.load(key)) else None
            if isinstance(stored, str):
                return stored
            if stored and _is_fresh(hit := BuildResult(*stored)):
                if hit.compiler == "nvcc":
                    span.note("nvcc, cache hit")
                return hit
            from grkernel.compiler.attempts import Attempts

            span.note("NVRTC")
            with progress.shown(f"compiling {os.path.basename(self.files.main.name)}"):
                result = Attempts(self.files, self.outline, self.options, request).result()
            if not isinstance(result, str) and result.compiler == "nvcc":
                span.note("nvcc")
            cache.store(key, marshal.dumps(result if isinstance(result, str) else tuple(result)))
            return result

    def key(self, request: BuildRequest) -> str:
        files = self.files
        settings = (
            request,
            self.options.flags,
            self.options.architecture,
            self.options.macros,
            self.options.compiler,
            files.pre_includes,
            files.aliases,
            files.cutlass and cutlass.identity(files.cutlass),
        )
        texts = (part for file in files.all() for part in (file.name, file.rewritten))
        return cache.key("build", versions.of_toolchain(), repr(settings), *texts)


def _is_fresh(result: BuildResult) -> bool:
    return result.stamp == (Inputs(*result.inputs).state() if result.inputs else "")
