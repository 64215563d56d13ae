"""Run kernels, instructions and fusion cases on both devices, compare the bits, and record them."""

import pytest

from labkit.devices.choice import gpu_capability
from tests.gpu import recordings, special_functions
from tests.gpu.subjects import subjects

pytestmark = pytest.mark.gpu


def hold_to_the_cpu(visit, kind, name):
    subject = subjects(kind)[name]
    if not visit.is_rehearsal and not subject.sm <= int(gpu_capability()) <= subject.last_sm:
        pytest.skip(f"is for sm_{subject.sm}")
    samples = list(subject.samples())
    outputs = [subject.run(sample.inputs, visit.device) for sample in samples]

    # Recorded before it is compared: an output that the CPU gets wrong is most worth having.
    runs = [
        recordings.Run(name, subject.fingerprint(sample.inputs), sample.inputs, output)
        for sample, output in zip(samples, outputs, strict=True)
        if sample.recorded
    ]
    recordings.spool(visit, kind, name, runs)

    faults = []
    for sample, output in zip(samples, outputs, strict=True):
        faults += subject.disagreements(sample.inputs, output, subject.run(sample.inputs, "cpu"))
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.mark.parametrize("name", subjects("instructions"))
def test_instructions(visit, name):
    hold_to_the_cpu(visit, "instructions", name)


@pytest.mark.parametrize("name", subjects("fusions"))
def test_fusions(visit, name):
    hold_to_the_cpu(visit, "fusions", name)


@pytest.mark.parametrize("name", subjects("kernels"))
def test_kernels(visit, name):
    hold_to_the_cpu(visit, "kernels", name)


@pytest.mark.parametrize("piece", special_functions.PIECES, ids=lambda piece: piece.name)
def test_special_functions(visit, figures, piece):
    path = visit.out / "special-functions" / f"{piece.name}.npz"
    got, distances = special_functions.record(piece, path, visit)
    figures(
        {
            "inputs": f"{got.size:,}",
            "misrounded": f"{(distances != 0).sum():,}",
            "most steps off": f"{abs(distances).max():,}",
            "bytes": f"{path.stat().st_size:,}",
        }
    )
    assert special_functions.load(path)[1].tobytes() == got.tobytes()


@pytest.mark.parametrize("kind", recordings.KINDS)
def test_recordings(visit, figures, kind):
    if not visit.spool(kind).exists():
        pytest.skip("nothing of this kind ran")
    figures(recordings.gather_runs(visit, kind))
