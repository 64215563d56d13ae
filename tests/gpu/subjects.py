"""The things that run on both devices and must give the same bits."""

import functools
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from labkit import floats
from labkit.course.variants import Variant
from labkit.cuda.variants import all_variants
from labkit.frontends.cuda import Kernel
from tests.gpu import leeway
from tests.gpu.recordings import Run
from tests.ptx.conformance.fusion import FUSIONS
from tests.ptx.conformance.instructions import BATCHES
from tests.ptx.tensor_cores.forms import FORMS, LATER
from tests.ptx.tensor_cores.transfers import PIPELINES, TRANSFERS
from tests.ptx.tensor_cores.wmma import LATER_WMMAS, WMMAS

Inputs = Sequence[np.ndarray]

_RECORDED_OPERANDS = 256
_RECORDED_SIZE, _COMPARED_SIZE = 600, 20_000


class Sample(NamedTuple):
    inputs: Inputs
    recorded: bool


class Subject(ABC):
    name: str
    sm: int = 75  # the oldest architecture that runs it
    last_sm: int = 1000  # and the newest that gives the same bits

    @abstractmethod
    def samples(self) -> Iterator[Sample]: ...

    @abstractmethod
    def run(self, inputs: Inputs, device: str) -> np.ndarray: ...

    def disagreements(self, inputs: Inputs, gpu: np.ndarray, cpu: np.ndarray) -> list[str]:
        """A line for each way in which the outputs differ by more than they may."""
        return _described(~leeway.identical(gpu, cpu), gpu, cpu)

    @abstractmethod
    def fingerprint(self, inputs: Inputs) -> str:
        """Changes when the code that runs on these inputs does."""


class Instructions(Subject):
    """A batch of instructions. Its first input names them, since batches are regrouped."""

    def __init__(self, batch: Any) -> None:
        self.batch, self.name, self.sm = batch, batch.name, batch.sm

    def samples(self) -> Iterator[Sample]:
        names = np.array([case.name for case in self.batch.cases], "S")
        operands = self.batch.inputs()
        yield Sample((names, operands[..., :_RECORDED_OPERANDS]), recorded=True)
        yield Sample((names, operands), recorded=False)

    def run(self, inputs: Inputs, device: str) -> np.ndarray:
        return self._batch_of(inputs).run(inputs[1], device)

    def disagreements(self, inputs: Inputs, gpu: np.ndarray, cpu: np.ndarray) -> list[str]:
        return self._batch_of(inputs).disagreements(inputs[1], gpu, cpu)

    def fingerprint(self, inputs: Inputs) -> str:
        return _checksum(self._batch_of(inputs).source)

    def _batch_of(self, inputs: Inputs) -> Any:
        cases = {case.name.encode(): case for batch in BATCHES for case in batch.cases}
        return replace(self.batch, cases=tuple(cases[name] for name in inputs[0]))


class Fusion(Subject):
    def __init__(self, case: Any) -> None:
        self.case, self.name, self.sm = case, case.entry, case.sm

    def samples(self) -> Iterator[Sample]:
        yield Sample((self.case.inputs(),), recorded=True)

    def run(self, inputs: Inputs, device: str) -> np.ndarray:
        return self.case.run(inputs[0], device)

    def fingerprint(self, inputs: Inputs) -> str:
        return _fingerprint(self.case.kernel())


class MatrixProduct(Subject):
    """The executor gives the bits of the card that a form is compiled for."""

    def __init__(self, form: Any) -> None:
        self.form, self.name, self.sm = form, form.name, form.sm
        if form.is_wgmma or form.types[0] in ("f16", "f32"):
            self.last_sm = {80: 89, 90: 90 if form.is_wgmma else 119}.get(form.sm, form.sm)

    def samples(self) -> Iterator[Sample]:
        for spread in (2, 12, 140):  # the last reaches what no published recording does
            for count in (1, 64):
                inputs = self.form.inputs(count, spread, special=spread > 100)
                yield Sample([x.view(f"u{x.itemsize}") for x in inputs], recorded=count == 1)

    def run(self, inputs: Inputs, device: str) -> np.ndarray:
        d, a, b = self.form.dtypes
        return self.form.run(*map(np.ndarray.view, inputs, (a, b, d)), device)

    def fingerprint(self, inputs: Inputs) -> str:
        return _fingerprint(self.form.kernel())


class WarpKernel(Subject):
    """A kernel of wmma, matrix moves, asynchronous copies or mbarriers."""

    def __init__(self, case: Any) -> None:
        self.case, self.name, self.sm, self.last_sm = case, case.name, case.sm, case.last_sm

    def samples(self) -> Iterator[Sample]:
        yield Sample(self.case.inputs(), recorded=True)

    def run(self, inputs: Inputs, device: str) -> np.ndarray:
        return self.case.run(*inputs, device)

    def fingerprint(self, inputs: Inputs) -> str:
        return _fingerprint(self.case.kernel())


class BundledKernel(Subject):
    def __init__(self, variant: Variant) -> None:
        self.variant, self.name = variant, f"{variant.name}-{variant.dtype}"
        self._leeway = leeway.Leeway(variant)

    def samples(self) -> Iterator[Sample]:
        for size in (_RECORDED_SIZE, _COMPARED_SIZE):
            for special in (False, True):
                yield Sample(self.variant.example(size, special=special), size == _RECORDED_SIZE)

    def run(self, inputs: Inputs, device: str) -> np.ndarray:
        return np.asarray(self.variant(*inputs, device=device))

    def disagreements(self, inputs: Inputs, gpu: np.ndarray, cpu: np.ndarray) -> list[str]:
        differ = ~leeway.identical(gpu, cpu)
        if differ.any():
            differ &= ~self._leeway.allows(inputs, gpu, cpu)
        return _described(differ, gpu, cpu)

    def fingerprint(self, inputs: Inputs) -> str:
        return _fingerprint(self.variant.kernel)


@functools.cache
def subjects(kind: str) -> dict[str, Subject]:
    """By name: all the "instructions", "fusions" or "kernels"."""
    made: dict[str, Iterator[Subject]] = {
        "instructions": chain(
            map(Instructions, BATCHES),
            map(MatrixProduct, FORMS + LATER),
            map(WarpKernel, [*WMMAS, *LATER_WMMAS, *TRANSFERS, *PIPELINES]),
        ),
        "fusions": map(Fusion, FUSIONS),
        "kernels": map(BundledKernel, all_variants()),
    }
    return {subject.name: subject for subject in made[kind]}


def _described(differ: np.ndarray, gpu: np.ndarray, cpu: np.ndarray) -> list[str]:
    if not differ.any():
        return []
    first = tuple(map(int, np.argwhere(differ)[0]))
    return [
        f"{differ.sum():,} of {differ.size:,} results differ, first at {list(first)}: "
        f"{floats.describe(gpu[first])} on the device under test, "
        f"{floats.describe(cpu[first])} on the CPU"
    ]


def _fingerprint(kernel: Kernel) -> str:
    """Of the PTX without its comments and line numbers, which move with every edit to the file."""
    lines = (line.strip() for line in kernel.ptx.splitlines())
    return _checksum(
        "".join(line for line in lines if not line.startswith(("//", ".loc", ".file")))
    )


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


class Outdated(Exception):
    """The recording is of code that has since changed, so it says nothing about the executor."""


def replay(kind: str, run: Run) -> list[str]:
    """How the executor's output for the recorded inputs differs from the recorded output."""
    try:
        subject = subjects(kind)[run.subject]
        changed = subject.fingerprint(run.inputs) != run.fingerprint
    except KeyError as missing:
        raise Outdated(f"{missing} no longer exists") from None
    try:
        faults = subject.disagreements(run.inputs, run.output, subject.run(run.inputs, "cpu"))
    except Exception as error:
        if not changed:
            raise
        faults = [str(error)]
    # Another compiler or a tidied source changes the code, and seldom its results. So changed code
    # is still replayed, and excused only if it disagrees.
    if faults and changed:
        raise Outdated(f"the code of {run.subject} has changed since it was recorded")
    return faults
