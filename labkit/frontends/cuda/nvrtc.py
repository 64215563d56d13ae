"""Compile CUDA C++ to PTX or to a cubin, with NVRTC. No driver is needed."""

import functools
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cuda import pathfinder

from labkit import cache
from labkit.errors import CompileError
from labkit.frontends.cuda import shims
from labkit.frontends.cuda.source import Unit

_FILE_DIRECTIVE = re.compile(rb'^(\s*\.file\s+\d+\s+")([^"\n]*)', re.MULTILINE)
_UNMARKED_FUNCTION = re.compile(r"error: A function without execution space.*\n(.*)")
_REINSTALL = "Install it with: pip install 'cuda-toolkit[nvrtc,cudart,cccl]==13.*'"


class Compiled(NamedTuple):
    image: bytes  # PTX text or a cubin
    symbols: list[str]  # the mangled name of each name expression


class Rejected(Exception):
    """NVRTC refused the source or an option. Its log is the message."""


def version() -> str:
    from cuda.bindings import nvrtc

    _library()
    return "{}.{}".format(*_checked(nvrtc.nvrtcVersion()))


def build(unit: Unit, expressions: Sequence[str], flags: Sequence[str], arch: str) -> Compiled:
    """PTX for a "compute_" arch, a cubin for an "sm_" one: from the cache, if it is there."""
    options = [
        f"--gpu-architecture={arch}",
        "--generate-line-info",
        f"--pre-include={shims.PRELUDE}",
        *flags,
        *(f"--include-path={folder}" for folder in _include_dirs()),
    ]
    headers = shims.headers_for("\n".join([*unit.texts.values(), *expressions]))
    reads_unseen_files = not unit.is_complete or any("-include" in flag for flag in flags)
    if reads_unseen_files:
        return _compile(unit, headers, expressions, options)

    key = cache.key_of(unit.main, unit.linked, headers, expressions, options, _toolkit())
    if (entry := cache.load(key)) is not None:
        symbols, _, image = entry.partition(b"\n")
        return Compiled(image, json.loads(symbols))
    compiled = _compile(unit, headers, expressions, options)
    cache.store(key, json.dumps(compiled.symbols).encode() + b"\n" + compiled.image)
    return compiled


def _compile(
    unit: Unit, stand_ins: dict[str, str], expressions: Sequence[str], options: Sequence[str]
) -> Compiled:
    try:
        return _call_nvrtc(unit, stand_ins, expressions, options)
    except Rejected as rejection:
        # nvcc lets a kernel use a plain constexpr function. NVRTC takes that for host code.
        unmarked = _UNMARKED_FUNCTION.findall(str(rejection))
        if not unmarked or not all("constexpr" in line for line in unmarked):
            raise
    return _call_nvrtc(unit, stand_ins, expressions, [*options, "-default-device"])


def _call_nvrtc(
    unit: Unit, stand_ins: dict[str, str], expressions: Sequence[str], options: Sequence[str]
) -> Compiled:
    from cuda.bindings import nvrtc  # slow to import, and a cache hit does without it

    headers = stand_ins | unit.linked
    text = headers.pop(unit.main)
    texts, names = _encoded(list(headers.values())), _encoded(list(headers))
    (program,) = _checked(
        nvrtc.nvrtcCreateProgram(*_encoded([text, unit.main]), len(headers), texts, names)
    )

    def fetch(get_size: Any, get: Any) -> bytes:
        buffer = bytearray(*_checked(get_size(program)))
        _checked(get(program, buffer))
        return bytes(buffer)

    try:
        for expression in _encoded(expressions):
            _checked(nvrtc.nvrtcAddNameExpression(program, expression))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), _encoded(options))
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise Rejected(log.decode(errors="replace").strip("\0\n ") or status.name)
        symbols = [
            _checked(nvrtc.nvrtcGetLoweredName(program, expression))[0].decode()
            for expression in _encoded(expressions)
        ]
        if options[0].startswith("--gpu-architecture=sm_"):
            return Compiled(fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), symbols)
        ptx = fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX).rstrip(b"\0")
        return Compiled(_restore_file_names(ptx, unit, stand_ins), symbols)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _restore_file_names(ptx: bytes, unit: Unit, stand_ins: dict[str, str]) -> bytes:
    """NVRTC takes in-memory files to lie in the working folder. Give them their own names back."""
    names = {os.path.abspath(name): f"labkit/{name}" for name in stand_ins}
    names |= {os.path.abspath(name): name for name in unit.texts}

    def restore(directive: re.Match[bytes]) -> bytes:
        # ptxas takes only ASCII, so PTX spells other bytes in octal.
        path = os.fsdecode(directive[2].decode("unicode_escape").encode("latin-1"))
        name = names.get(os.path.abspath(path), path)
        return directive[0] if name == path else directive[1] + os.fsencode(name)

    return _FILE_DIRECTIVE.sub(restore, ptx)


def _encoded(texts: Sequence[str]) -> list[bytes]:
    return [text.encode(errors="surrogateescape") for text in texts]


def _checked(returned: tuple[Any, ...]) -> tuple[Any, ...]:
    if returned[0] != 0:
        raise CompileError(f"NVRTC failed with {returned[0].name}.")
    return returned[1:]


@functools.cache
def _library() -> str:
    try:
        return str(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise CompileError(f"NVRTC, the CUDA compiler, was not found. {_REINSTALL}") from None


@functools.cache
def _include_dirs() -> list[str]:
    found = (pathfinder.find_nvidia_header_directory(package) for package in ("cudart", "cccl"))
    return [folder for folder in found if folder]


@functools.cache
def _toolkit() -> list[tuple[str, int, int]]:
    """Tells one install of NVRTC and its headers from another. nvrtcVersion omits the patch."""
    stats = {path: Path(path).stat() for path in (_library(), *_include_dirs())}
    return [(path, stat.st_size, stat.st_mtime_ns) for path, stat in stats.items()]
