"""CUDA C++ source as a unit: compiled for each target when something is first asked of it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from grkernel.compiler import cache, lookup, templates
from grkernel.compiler.binaries import saved
from grkernel.compiler.build import Builder
from grkernel.compiler.compilation import Compilation
from grkernel.compiler.image import Entry, Image, ImageVariable
from grkernel.compiler.includes import Files
from grkernel.compiler.modules import Modules
from grkernel.compiler.options import Options, listed, read_options
from grkernel.compiler.preparing.outline import DeclaredKernel
from grkernel.compiler.preparing.text import STRING_ORIGIN, cleaned, counted, read_source
from grkernel.compiler.request import BuildRequest, BuildResult, NameExpressionError
from grkernel.compiler.unit import Unit
from grkernel.compiler.verify import KernelInfo, to_entry, verified
from grkernel.errors import ArgumentError, CompileError, SignatureError, UnsupportedError
from grkernel.forking import new_lock
from grkernel.nidl.signature import Signature
from grkernel.nidl.types import DataMember, Type
from grkernel.pickling import reduced

_ANY_TARGET = "compute_80"


class SourceUnit(Unit):
    """The source and its headers are read once, here. Later edits need a new unit."""

    def __init__(
        self,
        src: str | os.PathLike[str],
        options: Iterable[str] | str | None = (),
        defines: Mapping[str, object] | None = None,
        include_dirs: Iterable[str | os.PathLike[str]] | str | os.PathLike[str] | None = (),
        name_expressions: Iterable[str] | str | None = (),
        compiler: str | None = None,
    ) -> None:
        settings = read_options(options, defines, include_dirs, compiler)
        files = Files(*located(src), settings)
        self.origin = files.main.name
        self._builder = Builder(files, settings)
        self._expressions = tuple(
            map(lookup.checked_name, listed(name_expressions, "name_expressions"))
        )
        self._forget()

    def _forget(self) -> None:
        self._lock = new_lock()
        self._modules = Modules(self._builder, self._expressions)
        self._entries: dict[object, Entry] = {}
        self._named_types: dict[tuple[str, str], DataMember] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        files, options = self._builder.files, self._builder.options
        with self._lock:
            return reduced("source", self.origin, files.as_data(), (*options,), self._expressions)

    def __setstate__(self, state: tuple[str, Builder, tuple[str, ...]]) -> None:
        self.origin, self._builder, self._expressions = state
        self._forget()

    def digest(self) -> str:
        files, options = self._builder.files, self._builder.options
        with self._lock:
            return cache.key(*options.flags, *options.macros, *(file.text for file in files.all()))

    def with_defines(self, defines: Mapping[str, object]) -> Unit:
        from copy import deepcopy

        with self._lock:  # A compilation may add headers, which depend on the macros.
            builder = Builder(
                deepcopy(self._builder.files), self._builder.options.defining(defines)
            )
        unit = object.__new__(SourceUnit)
        unit.__setstate__((self.origin, builder, self._expressions))
        return unit

    def kernel_names(self) -> tuple[str, ...]:
        with self._lock:
            return self._names(next(iter(self._modules.by_target), _ANY_TARGET))

    def image(self, target: str) -> Image:
        with self._lock:
            return self._modules.first(target).image

    def entry(self, target: str, name: str | None, declared: Signature | None = None) -> Entry:
        wanted = None if name is None else lookup.checked_name(name)
        with self._lock:
            key = (target, wanted, declared)
            if key not in self._entries:
                self._entries[key] = self._entry(self._kernel(target, wanted, declared), declared)
            return self._entries[key]

    def is_template(self, name: str | None) -> bool:
        wanted = None if name is None else lookup.checked_name(name)
        with self._lock:
            if not any(kernel.template for kernel in self._builder.outline.kernels):
                return False
            if wanted is None:
                names = self._bare_names(next(iter(self._modules.by_target), _ANY_TARGET))
                return len(names) == 1 and self.is_template(names[0])
            declarations = self._declarations(wanted)
            return (
                bool(declarations)
                and all(
                    templates.lacks_arguments(kernel, wanted) if kernel.template else "<" in wanted
                    for kernel in declarations
                )
                and any(kernel.template for kernel in declarations)
            )

    def instantiate(self, target: str, name: str | None, arguments: Sequence[Type | None]) -> Entry:
        with self._lock:
            key = (target, name, tuple(arguments))
            if key not in self._entries:
                wanted = self._only(target) if name is None else lookup.checked_name(name)
                self._entries[key] = self._entry(self._deduced(target, wanted, arguments), None)
            return self._entries[key]

    def variable(self, target: str, cxx_name: str) -> ImageVariable:
        wanted = lookup.checked_name(cxx_name, "variable")
        with self._lock:
            first = self._modules.first(target)
            for module in self._modules.by_target[target]:
                if symbol := lookup.variable_named(wanted, module.variables):
                    return ImageVariable(module.image, symbol)
            try:  # an instance of a variable template, or a name that a macro changes
                symbol = self._modules.added(BuildRequest(target, (f"&{wanted}",)))
            except NameExpressionError:
                symbol = ""
            for module in self._modules.by_target[target]:
                if module.has_variable(symbol):
                    return ImageVariable(module.image, symbol)
            raise lookup.not_found(self.origin, "variable", wanted, [*first.variables.values()])

    def element_type(self, target: str, variable: ImageVariable) -> Type | None:
        with self._lock:
            module = self._modules.holding(variable.image)
            if (found := self._modules.variable_type(module, variable.symbol)) is None:
                raise UnsupportedError(
                    f"{self.origin}: the compiler does not tell the type of "
                    f"{module.variables.get(variable.symbol, variable.symbol)}; define it outside "
                    "any function"
                )
            return found

    def named_type(self, target: str, cxx_name: str) -> DataMember:
        wanted = lookup.checked_name(cxx_name, "type")
        with self._lock:
            if (target, wanted) not in self._named_types:
                try:
                    found, reason = self._modules.named_type(target, wanted), "it holds no data"
                except CompileError as error:
                    found, reason = None, _first_error(error)
                if found is None:
                    raise SignatureError(f"{self.origin} has no type {wanted!r}: {reason}")
                self._named_types[target, wanted] = found
            return self._named_types[target, wanted]

    def portable_cubin(
        self, entry_name: str | None, declared: Signature | None, target: str
    ) -> bytes:
        with self._lock:
            wanted = None if entry_name is None else lookup.checked_name(entry_name)
            kernel = self._kernel(target, wanted, declared)
            module = self._modules.holding(kernel.image)
            chosen = {kernel.symbol: verified(kernel, declared)[0]}
            return self._with_signatures(module, module.architecture, chosen).cubin

    def kernels(self, target: str) -> list[KernelInfo]:
        """The kernels of the first module, with their types."""
        with self._lock:
            return [self._modules.completed(target, k) for k in self._modules.first(target).kernels]

    def portable_module(self, target: str) -> BuildResult:
        """The first module, carrying the signatures of its kernels."""
        with self._lock:
            return self._with_signatures(
                self._modules.first(target), target, _known_signatures(self.kernels(target))
            )

    def _with_signatures(
        self, module: Compilation, target: str, chosen: dict[str, Signature]
    ) -> BuildResult:
        signatures = _known_signatures(map(self._modules.with_names, module.kernels)) | chosen
        stored = saved.definition(signatures, self._modules.types(module))
        appendix = f"{module.request.appendix}\n{stored}"
        return self._builder.build(module.request._replace(target=target, appendix=appendix))

    def _entry(self, kernel: KernelInfo, declared: Signature | None) -> Entry:
        if not kernel.has_structs or kernel.symbol in kernel.image.refusals:
            return to_entry(kernel, declared, ())
        table = self._modules.types(self._modules.holding(kernel.image))
        return to_entry(kernel, declared, table.parameter_types(kernel.symbol))

    def _names(self, target: str) -> tuple[str, ...]:
        compiled = [kernel.name for kernel in self._modules.first(target).kernels]
        written = [kernel.name for kernel in self._builder.outline.kernels if kernel.template]
        return tuple(dict.fromkeys((*compiled, *written)))

    def _bare_names(self, target: str) -> list[str]:
        return list(dict.fromkeys(map(lookup.without_arguments, self._names(target))))

    def _only(self, target: str) -> str:
        return lookup.only_kernel(self.origin, self._bare_names(target))

    def _declarations(self, wanted: str) -> list[DeclaredKernel]:
        kernels = [kernel for kernel in self._builder.outline.kernels if not kernel.is_instance]
        names = lookup.matching(lookup.without_arguments(wanted), (k.name for k in kernels))
        return [kernel for kernel in kernels if kernel.name in names]

    def _kernel(self, target: str, wanted: str | None, declared: Signature | None) -> KernelInfo:
        wanted = wanted or self._only(target)
        if "<" not in wanted:
            self._modules.first(target)
        compiled = [
            kernel
            for module in self._modules.by_target.get(target, ())
            for kernel in module.kernels
        ]
        unique = list({kernel.symbol: kernel for kernel in reversed(compiled)}.values())
        overloads = [
            self._modules.completed(target, k) for k in lookup.kernels_named(wanted, unique)
        ]
        written = [kernel for kernel in self._declarations(wanted) if kernel.template]
        if "<" in wanted and len({(k.name, len(k.parameters)) for k in written}) > 1:
            overloads = []  # the instances so far may be of another template with this name
        if overloads:
            try:
                kernel = lookup.chosen(overloads, declared)
                verified(kernel, declared)
                return kernel
            except SignatureError:
                if declared is None or not written or "<" in wanted:
                    raise
        open_templates = [kernel for kernel in written if templates.lacks_arguments(kernel, wanted)]
        if declared is not None and (open_templates or len(written) > 1):
            return self._deduced(target, wanted, [p.type for p in declared.parameters])
        sole = self._sole_instance(target, wanted)
        return sole or self._by_expression(target, wanted, written)

    def _sole_instance(self, target: str, wanted: str) -> KernelInfo | None:
        """What a bare template name stands for, if the source itself makes one instance."""
        if "<" in wanted:
            return None
        first = self._modules.first(target)
        names = lookup.matching(wanted, (lookup.without_arguments(k.name) for k in first.kernels))
        later = {
            first.built.symbols[e] for e in first.request.expressions[len(self._expressions) :]
        }
        instances = [
            kernel
            for kernel in first.kernels
            if lookup.without_arguments(kernel.name) in names and kernel.symbol not in later
        ]
        return self._modules.completed(target, instances[0]) if len(instances) == 1 else None

    def _by_expression(self, target: str, wanted: str, written: list[DeclaredKernel]) -> KernelInfo:
        expression = written[0].name + "".join(wanted.partition("<")[1:]) if written else wanted
        if len({kernel.name for kernel in written}) > 1:
            raise SignatureError(
                f"{wanted!r} could be any of: {', '.join(k.name for k in written)}"
            )
        try:
            if kernel := self._modules.instance(BuildRequest(target, (expression,))):
                return kernel
        except NameExpressionError as error:
            if written:
                raise SignatureError(
                    f"{wanted} names no instance of {_outline_text(written[0])} ({error}). "
                    f"Give its template arguments, as in {written[0].name}<...>"
                ) from None
            if (
                "<" in wanted
            ):  # A header or a macro may hide the template, so the compiler says why.
                missing = lookup.not_found(self.origin, "kernel", wanted, self._names(target))
                raise SignatureError(f"{missing} ({error})") from None
            if (
                "<" in wanted
            ):  # A header or a macro may hide the template, so the compiler says why.
                missing = lookup.not_found(self.origin, "kernel", wanted, self._names(target))
                raise SignatureError(f"{missing} ({error})") from None
        raise lookup.not_found(self.origin, "kernel", wanted, self._names(target))

    def _deduced(self, target: str, wanted: str, arguments: Sequence[Type | None]) -> KernelInfo:
        written = [kernel for kernel in self._declarations(wanted) if kernel.template]
        if not written:
            raise lookup.not_found(self.origin, "kernel template", wanted, self._names(target))
        fitting = [kernel for kernel in written if templates.takes(kernel, len(arguments))]
        if not fitting:
            options = " or ".join(map(_outline_text, written))
            raise ArgumentError(
                f"{wanted} got {counted(len(arguments), 'argument')}, but it is {options}"
            )
        has_thrust = any("thrust" in header for header in self._builder.files.system_headers)
        for kernel in fitting:
            for expression, appendix in templates.deductions(kernel, wanted, arguments, has_thrust):
                try:
                    if found := self._modules.instance(
                        BuildRequest(target, (expression,), appendix)
                    ):
                        return found
                except NameExpressionError:
                    continue
        if sole := self._sole_instance(target, wanted):
            return sole
        if missing := templates.undeducible(fitting[0], wanted):
            raise ArgumentError(
                f"cannot deduce {' and '.join(missing)} in {_outline_text(fitting[0])} from any "
                f"launch. Name the template's arguments, as in {fitting[0].name}<...>"
            )
        given = ", ".join(str(type_ or "a plain Python value") for type_ in arguments)
        raise ArgumentError(
            f"cannot deduce the template arguments of {_outline_text(fitting[0])} from ({given}). "
            "Pass arrays whose dtypes agree and NumPy scalars such as np.float32(2), or name the "
            f"arguments, as in {fitting[0].name}<...>"
        )


def _known_signatures(kernels: Iterable[KernelInfo]) -> dict[str, Signature]:
    return {k.symbol: verified(k, None)[0] for k in kernels if None not in k.types}


def _first_error(error: CompileError) -> str:
    complaint = re.search(r"error[^:\n]*: *(.*)", error.log)
    reason = complaint[1] if complaint else str(error)
    return "it is incomplete in device code" if "complete" in reason else reason


def located(src: Any) -> tuple[str, str, str]:
    """The source's name, the folder of its quoted includes, and its text."""
    if isinstance(src, os.PathLike):
        path = os.path.abspath(os.path.expanduser(os.fsdecode(src)))
        name, folder, text = path, os.path.dirname(path), read_source(path)
    elif isinstance(src, str):
        name, folder, text = STRING_ORIGIN, _current_folder(), cleaned(src, STRING_ORIGIN)
    else:
        raise ArgumentError(f"source must be a string or a pathlib.Path, got {type(src).__name__}")
    if re.fullmatch(r"[^\s;{}]+\.(cuh?|cpp|ptx|cubin|fatbin)", text.strip()[:5000]):
        raise CompileError(f"{text.strip()!r} is not source text; for a file, pass a pathlib.Path")
    if re.search(r"(?m)^\.version \d.*\n\.target ", text[:5000]):
        raise CompileError(f"{name} is PTX, not CUDA C++; use bindkernel")
    return name, folder, text


def _current_folder() -> str:
    try:
        return os.getcwd()
    except OSError:  # it was deleted
        return os.devnull


def _outline_text(kernel: DeclaredKernel) -> str:
    template, parameters = (
        ", ".join(templates.as_text(item.words) for item in items)
        for items in (kernel.template, kernel.parameters)
    )
    return f"template <{template}> {kernel.name}({parameters})"


def restored(
    origin: str, files: dict[str, Any], options: tuple[Any, ...], expressions: tuple[str, ...]
) -> SourceUnit:
    unit = object.__new__(SourceUnit)
    unit.__setstate__((origin, Builder(Files.from_data(files), Options(*options)), expressions))
    return unit
