"""From a source and a kernel's name to its PTX and signature, or to an error that helps."""

import contextlib
import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from labkit.devices import parameters as signature
from labkit.errors import ArgumentError, CompileError, InvalidPtx
from labkit.frontends.cuda import libraries, nvrtc, options
from labkit.frontends.cuda.cxx import names, tokens
from labkit.frontends.cuda.cxx.outline import Declaration
from labkit.frontends.cuda.pruning import Pruning, Survey
from labkit.frontends.cuda.source import Source, Unit, gather
from labkit.ptx import Module, parse

# PTX holds no C++ types. The mangled name of this variable does, even for an extern "C" kernel.
_PROBE = "labkit_signature_of"
_PROBE_DECLARATION = f"\n\ntemplate <class Kernel> __device__ char {_PROBE};\n"
_PROBE_IN_PTX = re.compile(rf"^.*\.global .*{_PROBE}.*\n", re.MULTILINE)
_DEFAULT = "labkit_default_argument"
_NAME_EXPRESSIONS = "__nv_name_map"  # the file that NVRTC blames for a bad name

_MAX_LOG_LINES = 40
_MAX_ATTEMPTS = 6
_SURELY_HOST_CODE = re.compile(
    r"<<<|\bint\s+main\s*\(|\b(torch|at|c10)::|\bcuda(Malloc|Stream_t)|\]\s*__(device|host)__"
)
_UNDEFINED = re.compile(r'identifier "(\w+)" is undefined')
_USE_NVCC = "build the file with `nvcc -ptx -lineinfo` and pass the .ptx file"

T = TypeVar("T")


@dataclass(frozen=True)
class Build:
    name: str
    symbol: str
    ptx: str
    module: Module
    parameters: tuple[signature.Parameter, ...]
    unit: Unit | None  # None for a kernel that came as PTX
    compiled: Unit | None = None  # the same, or what pruning left of it
    expression: str = ""  # how C++ tells the kernel from other functions of its name
    defaults: tuple[str, ...] = ()  # of its last parameters, each as "float eps = 1e-5f"


class Compilation:
    """A source is compiled as it is written, or, if it holds host code, pruned to one kernel."""

    def __init__(self, unit: Unit, flags: Sequence[str], capability: str) -> None:
        self._unit, self._flags, self._capability = unit, flags, capability
        self._arch = f"compute_{capability}"

    @classmethod
    def of(cls, source: Source, flags: Sequence[str], capability: str) -> "Compilation":
        unit = gather(source, options.include_dirs(flags), _is_not_the_projects)
        return cls(unit, flags, capability)

    def build(self, name: str | None) -> Build:
        name = _only_kernel(self.kernel_names(), self._unit.main) if name is None else name
        try:
            unit, (expression, compiled) = self._compile(name, lambda u: self._probed(u, name))
        except nvrtc.Rejected as rejection:
            raise self._refusal(name, rejection) from None
        image, (symbol, probe) = compiled
        text = _PROBE_IN_PTX.sub("", image.decode(errors="replace"))
        module = parse(text, origin=f"the PTX of {name}")
        if symbol not in module.entries:
            raise _no_such_kernel(name, self.kernel_names(), self._unit.main)
        function = module.entries[symbol]
        _, cxx_types = names.split_call(names.demangle(probe) or "")
        declared = self._declarations(name, len(function.params))
        parameters = signature.parameters(function, cxx_types, _parameter_names(declared))
        defaults = max(map(_defaults, declared), key=len, default=())
        return Build(name, symbol, text, module, parameters, self._unit, unit, expression, defaults)

    def build_default(self, kernel: Build, default: str) -> Build:
        """A kernel that stores the bytes of a default argument. Only C++ can work them out.

        It stands right after the kernel, under the same `template`, so all names mean the same.
        """
        declared = self._declarations(kernel.name, len(kernel.parameters))
        original = next(one for one in declared if default in _defaults(one))
        value = names.parameter_name(default) or "value"
        named = default if names.parameter_name(default) else default.replace("=", "value =", 1)
        sibling = (
            f"{original.template} __global__ void {_DEFAULT}(unsigned char* {_DEFAULT}) "
            f"{{ {named}; memcpy({_DEFAULT}, &{value}, sizeof {value}); }}"
        )
        linked = {
            file: text[: original.end] + sibling + text[original.end :]
            if text == original.text
            else text
            for file, text in self._unit.linked.items()
        }
        other = Compilation(replace(self._unit, linked=linked), self._flags, self._capability)
        arguments = "".join(kernel.name.partition("<")[1:])
        return other.build("::".join([*original.scope, _DEFAULT]) + arguments)

    def kernel_names(self) -> list[str]:
        """Every kernel in the source. A template is listed as "name<...>"."""
        declared = [k.qualified_name + "<...>" * bool(k.template) for k in self._survey.kernels]
        if self._is_surely_mixed:
            return list(dict.fromkeys(declared))
        try:
            found = [names.kernel_name(symbol) for symbol in self._symbols(self._unit)]
        except nvrtc.Rejected as rejection:
            if self._may_be_mixed and declared:
                return list(dict.fromkeys(declared))
            raise _compile_error(self._unit, str(rejection)) from None
        found += [name for name in declared if name.endswith("<...>")]
        return list(dict.fromkeys(name for name in found if not name.startswith("cub::")))

    @cached_property
    def _survey(self) -> Survey:
        return Survey(self._unit, self._flags)

    @cached_property
    def _is_surely_mixed(self) -> bool:
        """This spares an attempt that would fail, and that no cache remembers."""
        texts = [text for text in self._unit.texts.values() if _SURELY_HOST_CODE.search(text)]
        return any(_SURELY_HOST_CODE.search(tokens.bare_code(text)) for text in texts)

    @property
    def _may_be_mixed(self) -> bool:
        headers = (
            one.rest[1:-1] for name in self._unit.texts for one in self._survey.includes(name)
        )
        found = (one for top in self._survey.declarations for one in [top, *top.parts])
        return any(one.is_host for one in found) or any(map(libraries.is_host_library, headers))

    def _compile(self, name: str, attempt: Callable[[Unit], T]) -> tuple[Unit, T]:
        if not self._is_surely_mixed:
            try:
                return self._unit, attempt(self._unit)
            except nvrtc.Rejected:
                if not self._may_be_mixed:
                    raise
            return self._compile_pruned(name, attempt)
        try:
            return self._compile_pruned(name, attempt)
        except nvrtc.Rejected:
            with contextlib.suppress(nvrtc.Rejected):  # an #if may hide the host code
                return self._unit, attempt(self._unit)
            raise

    def _compile_pruned(self, name: str, attempt: Callable[[Unit], T]) -> tuple[Unit, T]:
        pruning = Pruning(self._survey, name)
        for _ in range(_MAX_ATTEMPTS):
            try:
                return (unit := pruning.unit()), attempt(unit)
            except nvrtc.Rejected as rejection:
                log = pruning.root_cause(str(rejection))
                if not pruning.retreat(str(rejection)):
                    break
        raise nvrtc.Rejected(log, _ways_out(pruning, log))

    def _probed(self, unit: Unit, name: str) -> tuple[str, nvrtc.Compiled]:
        """The expression that names the kernel, and the PTX with its and the probe's symbols."""
        probed = replace(unit, linked=dict(unit.linked))
        probed.linked[unit.main] += _PROBE_DECLARATION

        def build(expression: str, cxx_type: str) -> tuple[str, nvrtc.Compiled]:
            expressions = [expression, f"&{_PROBE}<{cxx_type}>"]
            return expression, nvrtc.build(probed, expressions, self._flags, self._arch)

        try:
            return build(name, f"decltype({name})")
        except nvrtc.Rejected as rejection:
            if "overloaded" not in str(rejection):
                raise
            # A kernel may share its name with a device function, as `norm` does with CUDA's.
            calls = [names.split_call(names.demangle(s) or "") for s in self._symbols(unit)]
            matches = [", ".join(types) for found, types in calls if found == name]
            if len(matches) != 1:
                raise
        return build(f"static_cast<void (*)({matches[0]})>({name})", f"void({matches[0]})")

    def _symbols(self, unit: Unit) -> list[str]:
        text = nvrtc.build(unit, [], self._flags, self._arch).image.decode(errors="replace")
        return re.findall(r"\.entry ([\w$]+)", text)

    def _declarations(self, name: str, count: int) -> tuple[Declaration, ...]:
        namesakes = [one for one in self._survey.kernels if one.names[0] == names.bare_name(name)]
        exact = [one for one in namesakes if one.qualified_name == name.partition("<")[0].strip()]
        return tuple(k for k in exact or namesakes if len(names.split_list(k.parameters)) == count)

    def _refusal(self, name: str, rejection: nvrtc.Rejected) -> CompileError:
        log, main = str(rejection), self._unit.main
        if _NAME_EXPRESSIONS not in log and _PROBE not in log:
            return _compile_error(self._unit, log, rejection.advice)
        known = self.kernel_names()  # which raises if the source is at fault after all
        if not any(names.bare_name(name) == names.bare_name(kernel) for kernel in known):
            return _no_such_kernel(name, known, main)
        first = next((line for line in log.splitlines() if "error: " in line), "")
        if not first.startswith(_NAME_EXPRESSIONS):  # the template's body fails for these arguments
            return _compile_error(self._unit, log, rejection.advice)
        reason = first.partition("error: ")[2]
        namesakes = [kernel for kernel in known if names.bare_name(kernel) == names.bare_name(name)]
        forms = {k.template for k in self._survey.kernels if k.names[0] == names.bare_name(name)}
        form = "".join(f" It is a {template}." for template in sorted(forms) if template)
        return CompileError(
            f"{name!r} names no one kernel: {reason}.{form} {_listing(namesakes, main)}"
        )


def from_ptx(source: Source, name: str | None) -> Build:
    module = parse(source.text, origin=source.name)
    if not module.entries:
        raise InvalidPtx(f"{source.name} defines no kernel: it has no .entry.")
    known = {symbol: names.kernel_name(symbol) for symbol in module.entries}
    if name is None:
        name = _only_kernel(list(known.values()), source.name)
    wanted = names.spelling(name)
    matches = [s for s in known if name.strip() == s or wanted == names.spelling(known[s])]
    if len(matches) != 1:
        raise _no_such_kernel(name, matches or list(known.values()), source.name)
    (symbol,) = matches
    declaration = names.demangle(symbol)
    cxx_types = names.split_call(declaration)[1] if declaration else None
    parameters = signature.parameters(module.entries[symbol], cxx_types, None)
    return Build(name, symbol, source.text, module, parameters, None)


def cubin(unit: Unit, name: str, flags: Sequence[str], capability: str) -> nvrtc.Compiled:
    try:
        return nvrtc.build(unit, [name], flags, f"sm_{capability}")
    except nvrtc.Rejected as rejection:
        raise _compile_error(unit, str(rejection)) from None


def _is_not_the_projects(header: str) -> bool:
    return libraries.is_host_library(header) or nvrtc.provides(header)


def _defaults(declaration: Declaration) -> tuple[str, ...]:
    return tuple(one for one in names.split_list(declaration.parameters) if "=" in one)


def _parameter_names(declarations: Sequence[Declaration]) -> list[str] | None:
    defined = [one.parameters for one in declarations if one.body]
    found = {tuple(map(names.parameter_name, names.split_list(listed))) for listed in defined}
    return list(found.pop()) if len(found) == 1 else None


def _only_kernel(known: list[str], origin: str) -> str:
    if len(known) != 1 or known[0].endswith("<...>"):
        raise ArgumentError(f"Name the kernel to use. {_listing(known, origin)}")
    return known[0]


def _listing(known: list[str], origin: str) -> str:
    if not known:
        return f"{Path(origin).name} defines no __global__ function."
    listing = f"{Path(origin).name} has: {', '.join(known[:20])}{', ...' * (len(known) > 20)}."
    if template := next((name for name in known if name.endswith("<...>")), None):
        listing += f' Give a template its arguments, as in "{template.replace("...", "float")}".'
    return listing


def _no_such_kernel(name: str, known: list[str], origin: str) -> CompileError:
    nearest = difflib.get_close_matches(name, known, n=1) if len(known) > 1 else []
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return CompileError(f"There is no kernel named {name!r}.{guess} {_listing(known, origin)}")


def _ways_out(pruning: Pruning, log: str) -> str:
    if "cannot open source file" in log:
        macros = ", ".join(sorted(pruning.undecided_macros())[:5])
        return macros and f"The kernel depends on {macros}, which the missing header may define."
    for name in _UNDEFINED.findall(log):
        if place := pruning.host_declaration(name):
            return f"{name} is host code, at {place}. What a kernel uses needs `__device__`."
    if missing := ", ".join(pruning.missing_headers()):
        return f'Not found: {missing}. Name the folder, flags=["-Ifolder"], or {_USE_NVCC}.'
    return f"Host code and its libraries were left out. If the kernel needs them, {_USE_NVCC}."


def _compile_error(unit: Unit, log: str, way_out: str = "") -> CompileError:
    lines = log.splitlines()
    lines = lines[next((i for i, line in enumerate(lines) if "error" in line), 0) :]
    if len(lines) > _MAX_LOG_LINES:
        lines = [*lines[:_MAX_LOG_LINES], "..."]
    advice = f"NVRTC cannot compile {Path(unit.main).name}. {way_out}".strip()
    if "cannot open source file" in log:
        advice += ' Put the missing header beside it, or name its folder: flags=["-Ifolder"].'
    return CompileError("\n".join([advice, "", *lines]))
