"""The %%cuda cell magic."""

import re
import shlex
from pathlib import Path
from typing import Any

from labkit.devices import context
from labkit.errors import ArgumentError
from labkit.frontends.cuda import build, options
from labkit.frontends.cuda.cxx import names, tokens
from labkit.frontends.cuda.kernel import Kernel
from labkit.frontends.cuda.source import Source, read


def define_kernels(line: str, cell: str, namespace: dict[str, Any]) -> None:
    """Compile a cell, and put its kernels in the namespace.

    If it fails, what an earlier run of it defined is removed, or the next cell would test that.
    """
    try:
        kernels = _compile(line, cell)
    except BaseException as error:
        for variable in _redefined(line, cell, namespace):
            del namespace[variable]
            error.add_note(f"`{variable}` is undefined until this cell compiles.")
        raise
    namespace.update(kernels)
    for variable, kernel in kernels.items():
        print(f"{variable} = {kernel!r}")


def _redefined(line: str, cell: str, namespace: dict[str, Any]) -> list[str]:
    """The variables that the cell seems meant to set. It may be far from valid C++."""
    code = tokens.bare_code(cell)
    meant = {*re.findall(r"\bvoid\s+(\w+)", code), *re.findall(r"(\w+)\s*\(", code)}
    meant.update(re.findall(r"(?<!\S)[\"']?(\w+)", line))
    return [name for name in sorted(meant) if isinstance(namespace.get(name), Kernel)]


def _compile(line: str, cell: str) -> dict[str, Kernel]:
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise ArgumentError(f"Cannot read the %%cuda line: {error}.") from None
    archs = [found[1] for word in words if (found := re.fullmatch(r"--?arch=(.*)", word))]
    arch = archs[-1] if archs else context.current().arch
    words = list(options.parse_flags(word for word in words if not re.match("--?arch=", word)))
    flags = [word for word in words if word.startswith("-")]
    requests = [word for word in words if not word.startswith("-")]

    # The blank line stands for the %%cuda line, so that line numbers are the cell's own.
    source = Source("cell.cu", "\n" + read(cell).text, Path.cwd())
    kernels = {}
    for request in requests or _plain_kernels(source, flags, arch):
        variable, _, name = request.rpartition("=")
        variable = variable or names.bare_name(name)
        if variable in kernels:
            raise ArgumentError(
                f"Two kernels would both be called {variable}. "
                f'Give each its own variable on the %%cuda line: other="{name}".'
            )
        kernels[variable] = Kernel(source, name, flags, arch)
    return kernels


def _plain_kernels(source: Source, flags: list[str], arch: str | None) -> list[str]:
    known = build.Compilation.of(source, flags, options.capability(arch)).kernel_names()
    if plain := [name for name in known if not name.endswith("<...>")]:
        return plain
    if not known:
        raise ArgumentError("The cell defines no __global__ function.")
    example = known[0].replace("...", "float")
    raise ArgumentError(f"A template needs its arguments. Start the cell with: %%cuda {example}")
