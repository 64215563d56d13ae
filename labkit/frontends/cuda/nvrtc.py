"""Compile CUDA C++ to PTX or to a cubin, with NVRTC. No driver is needed."""

import functools
import hashlib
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
from labkit.frontends.cuda.options import include_dirs
from labkit.frontends.cuda.source import Unit

_FILE_DIRECTIVE = re.compile(rb'^(\s*\.file\s+\d+\s+")((?:[^"\\\n]|\\.)*)', re.MULTILINE)
_NOT_PLAIN_IN_PTX = re.compile(rb'[^ -~]|["\\]')
_NAMES_A_FILE = re.compile(r"(?!-[DUI])(@|.*(include|isystem|pch|file))")
_UNMARKED_FUNCTION = re.compile(r"error: A function without execution space.*\n(.*)")
_REINSTALL = "Install it with: pip install 'cuda-toolkit[nvrtc,cudart,cccl]==13.*'"


class Compiled(NamedTuple):
    image: bytes  # PTX text or a cubin
    symbols: list[str]  # the mangled name of each name expression


class Rejected(Exception):
    """NVRTC refused the source or an option. Its log is the message."""

    def __init__(self, log: str, advice: str = "") -> None:
        super().__init__(log)
        self.advice = advice


def version() -> str:
    from cuda.bindings import nvrtc

    _library()
    return "{}.{}".format(*_checked(nvrtc.nvrtcVersion()))


def provides(header: str) -> bool:
    """Whether the header is one of NVIDIA's, or has a stand-in."""
    paths = (os.path.join(folder, header) for folder in _include_dirs())
    return header in shims.stand_ins() or any(map(os.path.isfile, paths))


def build(unit: Unit, expressions: Sequence[str], flags: Sequence[str], arch: str) -> Compiled:
    """PTX for a "compute_" arch, a cubin for an "sm_" one: from the cache, if it is there."""
    options = [
        f"--gpu-architecture={arch}",
        "--generate-line-info",
        f"--pre-include={shims.PRELUDE}",
        *flags,
        *(f"--include-path={folder}" for folder in _include_dirs()),
    ]
    if unit.needs is not None:  # of what is not marked __device__, only constexpr code is left
        options.append("-default-device")
    headers = shims.headers_for("\n".join([*unit.linked.values(), *expressions]), unit.needs)
    if _reads_only_the_unit(unit, flags):
        # The unit has all that lies in the user's folders. Without them, NVRTC can read no more.
        sealed = [option for option in options if not option.startswith("-I")]
        try:
            return _remembered(unit, headers, expressions, sealed)
        except Rejected as rejection:
            if sealed == options or "open source file" not in str(rejection):
                raise
    return _compile(unit, headers, expressions, options)


def _reads_only_the_unit(unit: Unit, flags: Sequence[str]) -> bool:
    """Whether it is certain that no file but the unit's and the toolkit's has a say."""
    if not unit.is_complete or any(map(_NAMES_A_FILE.match, flags)):
        return False
    folders = include_dirs(flags)
    return not any(_shadows(own, Path(theirs)) for own in folders for theirs in _include_dirs())


def _shadows(own: Path, theirs: Path) -> bool:
    """Whether a header in `own` could take the place of one that NVIDIA's headers include."""
    if not (os.path.isdir(own) and theirs.is_dir()):
        return os.path.isfile(own)
    return any(_shadows(own / name, theirs / name) for name in os.listdir(theirs))


def _remembered(
    unit: Unit, stand_ins: dict[str, str], expressions: Sequence[str], options: Sequence[str]
) -> Compiled:
    def make() -> bytes:
        image, symbols = _compile(unit, stand_ins, expressions, options)
        return json.dumps(symbols).encode() + b"\n" + image

    ingredients = unit.main, unit.linked, stand_ins, expressions, options, _toolkit()
    symbols, _, image = cache.remember("nvrtc", ingredients, make).partition(b"\n")
    return Compiled(image, json.loads(symbols))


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
        name = os.fsencode(names.get(os.path.abspath(path), path))
        return directive[1] + _NOT_PLAIN_IN_PTX.sub(lambda byte: b"\\%03o" % byte[0][0], name)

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
def _toolkit() -> str:
    """Tells one state of NVRTC and its headers from another. nvrtcVersion omits the patch."""
    walks = (step for folder in _include_dirs() for step in os.walk(folder))
    paths = {_library(), *(f"{folder}/{name}" for folder, _, names in walks for name in names)}
    stats = [(path, stat.st_size, stat.st_mtime_ns) for path in paths for stat in [os.lstat(path)]]
    return hashlib.sha256(ascii(sorted(stats)).encode()).hexdigest()
