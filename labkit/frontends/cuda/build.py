"""From a source and a kernel's name to its PTX and signature, or to an error that helps."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from labkit.devices import parameters as signature
from labkit.errors import ArgumentError, CompileError, InvalidPtx
from labkit.frontends.cuda import declarations, nvrtc, options
from labkit.frontends.cuda.source import Source, Unit, gather
from labkit.ptx import Module, parse

# PTX holds no C++ types. The mangled name of this variable does, even for an extern "C" kernel.
_PROBE = "labkit_signature_of"
_PROBE_DECLARATION = f"\n\ntemplate <class Kernel> __device__ char {_PROBE};\n"
_PROBE_IN_PTX = re.compile(rf"^.*\.global .*{_PROBE}.*\n", re.MULTILINE)
_NAME_EXPRESSIONS = "__nv_name_map"  # the file that NVRTC blames for a bad name

_MAX_LOG_LINES = 40
_HOST_CODE = re.compile(
    r"JIT mode|cannot open source file \"(torch|ATen|c10|pybind11|thrust|cublas|cudnn|Python)"
)
_HOST_CODE_ADVICE = (
    "This source holds host code, which NVRTC does not compile. Either build it with "
    "`nvcc -ptx -lineinfo {name}` and pass the .ptx file, or put the host code between "
    "`#ifndef __CUDACC_RTC__` and `#endif`. A helper that the kernel calls needs `__device__`."
)


@dataclass(frozen=True)
class Build:
    name: str
    symbol: str
    ptx: str
    module: Module
    parameters: tuple[signature.Parameter, ...]
    unit: Unit | None  # None for a kernel that came as PTX
    expression: str = ""  # how C++ tells the kernel from other functions of its name


def from_cuda(source: Source, name: str | None, flags: Sequence[str], capability: str) -> Build:
    unit = gather(source, options.include_dirs(flags))
    arch = f"compute_{capability}"
    if name is None:
        name = _only_kernel(kernel_names(unit, flags, arch), source.name)
    try:
        expression, (image, (symbol, probe)) = _build_probed(unit, name, flags, arch)
    except nvrtc.Rejected as rejection:
        if _NAME_EXPRESSIONS not in str(rejection) and _PROBE not in str(rejection):
            raise _compile_error(unit, str(rejection)) from None
        # This raises if the source is at fault after all.
        known = kernel_names(unit, flags, arch)
        if any(declarations.bare_name(name) == declarations.bare_name(k) for k in known):
            raise _ill_named(name, known, unit, str(rejection)) from None
        raise _no_such_kernel(name, known, source.name) from None

    text = _PROBE_IN_PTX.sub("", image.decode(errors="replace"))
    module = parse(text, origin=f"the PTX of {name}")
    if symbol not in module.entries:
        raise _no_such_kernel(name, kernel_names(unit, flags, arch), source.name)
    _, cxx_types = declarations.split_call(declarations.demangle(probe) or "")
    function = module.entries[symbol]
    names = _parameter_names(unit, name, len(function.params))
    parameters = signature.parameters(function, cxx_types, names)
    return Build(name, symbol, text, module, parameters, unit, expression)


def _build_probed(
    unit: Unit, name: str, flags: Sequence[str], arch: str
) -> tuple[str, nvrtc.Compiled]:
    """The expression that names the kernel, and the PTX with the kernel's and the probe's names."""
    probed = replace(unit, linked=dict(unit.linked))
    probed.linked[unit.main] += _PROBE_DECLARATION
    try:
        return name, nvrtc.build(probed, [name, f"&{_PROBE}<decltype({name})>"], flags, arch)
    except nvrtc.Rejected as rejection:
        if "overloaded" not in str(rejection):
            raise
        # A kernel may share its name with a device function, as `norm` and `max` do with CUDA's.
        calls = (declarations.demangle(symbol) or "" for symbol in _symbols(unit, flags, arch))
        matches = [types for found, types in map(declarations.split_call, calls) if found == name]
        if len(matches) != 1:
            raise
    types = ", ".join(matches[0])
    expression = f"static_cast<void (*)({types})>({name})"
    return expression, nvrtc.build(probed, [expression, f"&{_PROBE}<void({types})>"], flags, arch)


def from_ptx(source: Source, name: str | None) -> Build:
    module = parse(source.text, origin=source.name)
    if not module.entries:
        raise InvalidPtx(f"{source.name} defines no kernel: it has no .entry.")
    known = {symbol: declarations.kernel_name(symbol) for symbol in module.entries}
    if name is None:
        name = _only_kernel(list(known.values()), source.name)
    spelling = name.replace(" ", "")
    matches = [symbol for symbol in known if spelling in (symbol, known[symbol].replace(" ", ""))]
    if len(matches) != 1:
        raise _no_such_kernel(name, matches or list(known.values()), source.name)
    (symbol,) = matches
    declaration = declarations.demangle(symbol)
    cxx_types = declarations.split_call(declaration)[1] if declaration else None
    parameters = signature.parameters(module.entries[symbol], cxx_types, None)
    return Build(name, symbol, source.text, module, parameters, None)


def cubin(unit: Unit, name: str, flags: Sequence[str], capability: str) -> nvrtc.Compiled:
    try:
        return nvrtc.build(unit, [name], flags, f"sm_{capability}")
    except nvrtc.Rejected as rejection:
        raise _compile_error(unit, str(rejection)) from None


def kernel_names(unit: Unit, flags: Sequence[str], arch: str) -> list[str]:
    """Every kernel in the unit. A template is listed as "name<...>"."""
    names = [declarations.kernel_name(symbol) for symbol in _symbols(unit, flags, arch)]
    names += [f"{kernel.name}<...>" for kernel in _declared(unit) if kernel.is_template]
    return list(dict.fromkeys(name for name in names if not name.startswith("cub::")))


def _symbols(unit: Unit, flags: Sequence[str], arch: str) -> list[str]:
    try:
        text = nvrtc.build(unit, [], flags, arch).image.decode(errors="replace")
    except nvrtc.Rejected as rejection:
        raise _compile_error(unit, str(rejection)) from None
    return re.findall(r"\.entry ([\w$]+)", text)


def _declared(unit: Unit) -> list[declarations.Declaration]:
    return [kernel for text in unit.texts.values() for kernel in declarations.kernels_in(text)]


def _parameter_names(unit: Unit, name: str, count: int) -> list[str] | None:
    candidates = {
        tuple(kernel.parameter_names)
        for kernel in _declared(unit)
        if kernel.name == declarations.bare_name(name) and len(kernel.parameter_names) == count
    }
    return list(candidates.pop()) if len(candidates) == 1 else None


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


def _ill_named(name: str, known: list[str], unit: Unit, log: str) -> CompileError:
    """The kernel exists, but its namespace or its template arguments are wrong."""
    if not log.startswith(_NAME_EXPRESSIONS):  # the template's own body fails for these arguments
        return _compile_error(unit, log)
    reason = log.splitlines()[0].partition("error: ")[2]
    return CompileError(f"{name!r} names no one kernel: {reason}. {_listing(known, unit.main)}")


def _compile_error(unit: Unit, log: str) -> CompileError:
    lines = log.splitlines()
    lines = lines[next((i for i, line in enumerate(lines) if "error" in line), 0) :]
    if len(lines) > _MAX_LOG_LINES:
        lines = [*lines[:_MAX_LOG_LINES], "..."]
    name = Path(unit.main).name
    advice = f"NVRTC cannot compile {name}."
    if _HOST_CODE.search(log):
        advice += " " + _HOST_CODE_ADVICE.format(name=name)
    elif "cannot open source file" in log:
        advice += ' Put the missing header beside it, or name its folder: flags=["-Ifolder"].'
    return CompileError("\n".join([advice, "", *lines]))
