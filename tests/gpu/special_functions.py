"""Record the special function unit over each instruction's reduced range.

A model that is exact to the bit can be derived from these. Each result is stored as its distance,
in float32 steps, from the correctly rounded one, less its neighbour's distance.
"""

import math
import zlib
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

import labkit as lk
from labkit import floats, ops
from labkit.vendors.recorded import archive, encoding
from tests.gpu import recordings

_BLOCK = 256
_CHUNK = 2**20
_PIECE = 2**22  # inputs to a file, which keeps it small whatever the card answers
_REHEARSAL_THINNING = 2**8

_SOURCE = """
__global__ void approximate(const float* x, float* got, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) asm("INSTRUCTION %0, %1;" : "=f"(got[i]) : "f"(x[i]));
}
"""


@dataclass(frozen=True)
class Function:
    """An instruction, on each float32 in low <= x < high that is a multiple of `step`."""

    instruction: str
    op: str
    low: float
    high: float
    step: float = 2**-23

    @property
    def name(self) -> str:
        return f"{self.instruction.partition('.')[0]}-from-{self.low:g}"

    def inputs(self) -> np.ndarray:
        grid = np.arange(self.low, self.high, self.step)
        return grid[grid.astype(np.float32) == grid].astype(np.float32)

    def correctly_rounded(self, x: np.ndarray) -> np.ndarray:
        op = ops.get(self.op)
        chunks = (x[start : start + _CHUNK] for start in range(0, x.size, _CHUNK))
        return np.concatenate([op.expect([chunk]).want for chunk in chunks])


# One binade has every mantissa. The roots need two, one for each parity of the exponent. The sine
# and the cosine take a quarter turn, and tanh is 1 to within its error bound well before 8.
FUNCTIONS = [
    Function("ex2.approx.ftz.f32", "exp2", 0, 1),
    Function("lg2.approx.ftz.f32", "log2", 1, 2),
    Function("rcp.approx.ftz.f32", "reciprocal", 1, 2),
    Function("rsqrt.approx.ftz.f32", "rsqrt", 1, 4),
    Function("sqrt.approx.ftz.f32", "sqrt", 1, 4),
    Function("sin.approx.ftz.f32", "sin", 0, math.pi / 2),
    Function("cos.approx.ftz.f32", "cos", 0, math.pi / 2),
    Function("tanh.approx.f32", "tanh", 0, 8, 2**-21),
]
PIECES = [
    replace(function, low=low, high=min(low + _PIECE * function.step, function.high))
    for function in FUNCTIONS
    for low in np.arange(function.low, function.high, _PIECE * function.step).tolist()
]


def record(
    function: Function, path: Path, visit: recordings.Visit
) -> tuple[np.ndarray, np.ndarray]:
    """Write one piece. Returns its outputs, and their distances."""
    if visit.is_rehearsal:
        function = replace(function, step=function.step * _REHEARSAL_THINNING)
    x = function.inputs()
    kernel = lk.Kernel(_SOURCE.replace("INSTRUCTION", function.instruction))
    arguments = (x, lk.out(x.shape), x.size)
    got = kernel.launch(-(-x.size // _BLOCK), _BLOCK, arguments, device=visit.device)

    distances = (floats.ordinal(got) - floats.ordinal(function.correctly_rounded(x))).astype("i4")
    contents = {"function": asdict(function), "crc32": zlib.crc32(got.tobytes())}
    arrays = {"changes": encoding.to_planes(np.diff(distances, prepend=np.int32(0)))}
    made = recordings.provenance(visit.is_rehearsal)
    archive.write(path, archive.Archive(made, contents, arrays))
    return got, distances


def load(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The inputs and the outputs in one of these recordings."""
    _, contents, arrays = archive.read(path)
    function = Function(**contents["function"])
    x = function.inputs()
    distances = np.cumsum(encoding.from_planes(arrays["changes"]).view("i4"), dtype="i4")
    got = floats.from_ordinal(floats.ordinal(function.correctly_rounded(x)) + distances, "float32")
    if zlib.crc32(got.tobytes()) != contents["crc32"]:
        raise lk.LabkitError(f"{path} does not decode to what was recorded. Record it again.")
    return x, got
