"""The pseudo-instructions that find a wrapped index. passes/overflow.py says what each means."""

from labkit.ptx.codegen.instructions.table import instruction
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.llvm.builder import outlined
from labkit.ptx.llvm.values import I32, Value
from labkit.ptx.passes.overflow import FITS, GIVEN, GREW
from labkit.ptx.runtime.layout import Fault, Record, Worker

_SMALL = 2**24
_SCATTER = 0x4F1BBCDD_00000001  # a product with it keeps its low 32 bits


def _too_large(worker: Record, exact: Value, type_: str) -> Value:
    """The lanes whose value the type cannot hold, and that is of a size with the arrays."""
    is_outside = exact + 2**31 >= 2**32 if type_ == "s32" else exact.compare("sge", 2**32)
    return (is_outside & (abs(exact) <= worker["largest_index"])).ballot()


@outlined
def _note(pointer: Value, exact: Value, mask: Value, site: Value) -> Value:
    worker = Record(Worker, pointer)
    for type_ in ("s32", "u32"):
        lanes, first = _too_large(worker, exact, type_) & mask, worker[f"outgrew_{type_}"]
        worker[f"outgrew_{type_}"] = (lanes.ne(0) & first.eq(0)).select(site + 1, first)
    return site


@outlined
def _check(pointer: Value, exact: Value, mask: Value, site: Value, is_signed: Value) -> Value:
    """Returns the lanes that fault."""
    worker = Record(Worker, pointer)
    lanes = is_signed.ne(0).select(*(_too_large(worker, exact, t) for t in ("s32", "u32"))) & mask
    with pointer.code.when(lanes.ne(0), rarely=True):
        worker["fault_site"] = site
        worker["fault_address"] = exact.lane(lanes.count_zeros(leading=False))
        worker["fault_size"], worker["fault"] = is_signed, Fault.OVERFLOW
    return lanes


@instruction(GREW)
def grew(op: Operation) -> None:
    exact = op.read(op.instruction.sources[0], 64)
    _note(op.context.worker.pointer, exact, op.mask, op.code.constant(I32, op.site))


@instruction(FITS)
def fits(op: Operation) -> None:
    worker, code = op.context.worker, op.code
    site, is_signed = (code.constant(I32, n) for n in (op.site, op.choice(("s32", "u32")) == "s32"))
    lanes = _check(worker.pointer, *op.inputs(64), op.mask, site, is_signed)
    with code.when(lanes.ne(0), rarely=True):
        worker["fault_thread"] = op.context.warp["first_thread"] + op.first_lane(lanes)
        code.leave(1)


@instruction(GIVEN)
def given(op: Operation) -> None:
    (word,) = op.inputs(32)
    is_number = word + _SMALL < _SMALL + (_SMALL if op.flag("bits") else 2**31)
    exact = word.resize(64, signed=True)
    op.result(is_number.select(exact, exact * _SCATTER))
