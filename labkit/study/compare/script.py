"""A standalone script that reproduces one witness."""

import operator
import re
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from labkit import floats, vendors
from labkit.arrays import memory_under
from labkit.errors import ArgumentError
from labkit.floats import Kind
from labkit.study.compare.run import Run
from labkit.study.compare.source import Program
from labkit.study.compare.trials import OBSERVED, is_huge
from labkit.study.findings import Finding
from labkit.vendors import ArrayLibrary, Vendor

_CHECKS = {
    Kind.SPURIOUS_NAN: "not np.isnan(got)",
    Kind.LOST_NAN: "np.isnan(got)",
    Kind.SPURIOUS_INF: "got == want or not np.isinf(got)",
    Kind.LOST_INF: "got == want",
    Kind.ZERO_SIGN: "np.signbit(got) == np.signbit(want)",
    Kind.WRONG_INDEX: "got == want",
}
_ARRAY_TYPES = {"numpy": "np.ndarray", "torch": "torch.Tensor", "jax": "jax.Array"}


def script_for(runs: Sequence[Run], row: Any, device: str | None) -> str:
    """The script fails while the divergence is there, and passes once it is repaired."""
    run, finding = _chosen(runs, row)
    caller, op, args = run.entrant.caller, run.entrant.op, finding.witness.input
    # A library that ran from its source here is called as its users call it, on a GPU.
    vendor = caller.vendor and vendors.get(caller.vendor.name)
    names, container = op.argument_names(len(args)), (vendor or caller).container
    library = container.removesuffix("-cuda")
    standalone = bool(vendor and (isinstance(vendor, ArrayLibrary) or not caller.launches))
    program = Program({*names, "result", "got", "want", "traced"}, standalone)
    function = f"run_{re.sub(r'[^0-9A-Za-z]+', '_', run.impl).strip('_')[:30]}".rstrip("_")
    program.define(function, _function_of(run, vendor))
    program.expression(import_module(library))

    values = dict(zip(names, op.passed(args), strict=True))
    body = [f"{name} = {program.expression(x)}" for name, x in values.items()]
    if any("untouched(" in line for line in body):
        program.imports.add("from labkit.arrays import untouched")
    moved = ", ".join(_moved(name, x, container) for name, x in values.items())
    if blocks := _blocks(run, finding, program):
        body += [f"with {', '.join(blocks)}:", f"    result = {function}({moved})", ""]
    else:
        body += [f"result = {function}({moved})", ""]
    body += _check(program, run, finding, container)
    program.noted("\n".join(body))

    title = f"{run.impl} {caller.version}".strip()
    heading = [f"{op.name} in {run.dtype}, by {title} ({run.entrant.ran_on}):", run.line(finding)]
    settings = [f'os.environ.setdefault("LABKIT_DEVICE", "{device}")'] if device else []
    if container == "jax" and run.entrant.ran_on == "host":
        settings.append('jax.config.update("jax_platforms", "cpu")')
    if container == "jax" and any(x.itemsize == 8 for x in args):
        settings.append('jax.config.update("jax_enable_x64", True)')
    # So that a GPU takes the path that was run here. CuPy reads this as it is imported.
    early = 'import os\n\nos.environ["CUPY_ACCELERATORS"] = ""' * ("without CUB" in caller.version)
    parts = [
        "\n".join(f"# {' '.join(line.split())}" for line in heading),
        early,
        "\n".join(sorted(program.imports | ({"import os"} if device else set()))),
        "\n".join(settings),
        "\n".join(program.statements).strip("\n"),
        "\n".join(body).strip("\n"),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _chosen(runs: Sequence[Run], row: Any) -> tuple[Run, Finding]:
    rows = [(run, finding) for run in runs for finding in run.findings]
    if not rows:
        raise ArgumentError("Nothing diverges, so there is no witness to reproduce.")
    try:
        return rows[operator.index(row)]
    except (IndexError, TypeError):
        raise ArgumentError(
            f"row is {row!r}. Pass a row of `divergences`, from 0 to {len(rows) - 1}."
        ) from None


def _function_of(run: Run, vendor: Vendor | None) -> Any:
    op = run.entrant.op
    if isinstance(vendor, ArrayLibrary):  # The bare spelling, without the adapter around it.
        return op.vendor(vendor.module, import_module(vendor.module))
    return vendor.native(op, np.dtype(run.dtype)) if vendor else run.entrant.caller.function


def _moved(name: str, x: Any, container: str) -> str:
    """Source that puts the NumPy array called `name` in `container`."""
    if container == "numpy" or not isinstance(x, np.ndarray):
        return name
    if container == "jax":
        return f"jax.device_put({name})"
    if container == "cupy":
        if x.flags.c_contiguous:
            return f"cupy.asarray({name})"
        memory = f"cupy.asarray({name}.base).data + {memory_under(x)[1]}"
        return f"cupy.ndarray({name}.shape, {name}.dtype, {memory}, {name}.strides)"
    if min(x.strides, default=0) < 0:
        name, x = f"{name}.copy()", x.copy()
    tensor = f"torch.from_numpy({name})"
    if x.dtype.type.__module__ != "numpy":
        tensor = f"torch.from_numpy({name}.view(np.int{8 * x.itemsize})).view(torch.{x.dtype.name})"
    if container == "torch" or x.flags.c_contiguous:
        return tensor if container == "torch" else f"{tensor}.cuda()"
    layout = f"{x.shape}, {[step // x.itemsize for step in x.strides]}, dtype=torch.{x.dtype.name}"
    return f'torch.empty_strided({layout}, device="cuda").copy_({tensor})'


def _blocks(run: Run, finding: Finding, program: Program) -> list[str]:
    """The context managers under which the call shows the divergence."""
    caller = run.entrant.caller
    blocks = ["lk.emulate()"] * (caller.container == "torch" and bool(caller.launches))
    if finding.kind in OBSERVED:
        return [*blocks, "lk.trace() as traced"]
    endless = finding.kind is Kind.RAISED and finding.witness.got.startswith("EndlessKernel")
    if endless or finding.kind is Kind.INDEX_OVERFLOW or is_huge(finding.witness.input):
        program.imports.add("from labkit.devices import context")
        blocks.append(f'context.using("cpu", {"max_steps" if endless else "sample"}=True)')
    return blocks


def _check(program: Program, run: Run, finding: Finding, container: str) -> list[str]:
    kind, witness, returns = finding.kind, finding.witness, run.entrant.returns
    if kind in (Kind.RAISED, Kind.INDEX_OVERFLOW):
        return []
    if kind in OBSERVED:
        return [
            "print(traced)",
            f'assert "{kind.label}" not in set(traced.events["event"]), "{kind.label}"',
        ]
    outputs = list(run.judges[finding.key].op.outputs(witness.input))
    if kind is Kind.WRONG_CONTAINER and len(outputs) > 1:
        return [f"assert isinstance(result, tuple | list | dict) and len(result) == {len(outputs)}"]
    if kind is Kind.WRONG_CONTAINER:
        wanted = _ARRAY_TYPES.get(container.removesuffix("-cuda"), "cupy.ndarray")
        return [f"assert isinstance(result, {wanted}) and result.dtype != object, type(result)"]
    result = "result.values" if issubclass(returns, tuple) else "result"
    if len(outputs) > 1:
        key = finding.output if issubclass(returns, dict) else outputs.index(finding.output)
        result = f"result[{key!r}]"
    if kind is Kind.WRONG_DTYPE:
        name = f'str(getattr({result}, "dtype", None)).removeprefix("torch.")'
        return [f"got = {name}", f"assert got == {witness.want!r}, got"]
    if kind is Kind.WRONG_SHAPE:
        return [f"got = tuple(np.shape({result}))", f"assert got == {witness.want}, got"]
    index = ", ".join(map(str, witness.position or ())) or "()"
    home = container if len(outputs) > 1 or container == "cupy" else returns.__module__
    on_a_device = home.startswith(("torch", "cupy"))
    element = f"{result}[{index}].item()" if on_a_device else f"np.asarray({result})[{index}]"
    return [
        f"want = {program.expression(witness.want)}",
        f"got = want.dtype.type({element})",
        'print("got", got, "want", want)',
        f'assert {_condition(finding)}, "{kind.label}"',
    ]


def _condition(finding: Finding) -> str:
    witness = finding.witness
    if finding.kind in _CHECKS or not floats.is_float(witness.want.dtype):
        return _CHECKS.get(finding.kind, "got == want")
    distance = abs(float(witness.got) - float(witness.want))
    unit = float(floats.ulp_of(witness.want, witness.want.dtype))
    # `want` is itself rounded, so allow for that, but never so much that this answer would pass.
    tolerance = max(min(witness.tolerance + unit / 2, distance - unit), 0)
    return f"abs(float(got) - float(want)) <= {tolerance!r}"
