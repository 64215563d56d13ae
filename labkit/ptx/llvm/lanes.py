"""Move 32-bit values between lanes, by numbers that are known only at run time."""

from labkit.ptx.llvm.builder import outlined
from labkit.ptx.llvm.values import I32, LANES, Value, concatenate


def permute(values: Value, sources: Value) -> Value:
    if not values.code.unit.target.has("avx512f"):
        return _permute_by_lane(values, sources)
    halves = [list(range(16)), list(range(16, LANES))]
    low, high = (values.shuffle(half) for half in halves)
    name = "llvm.x86.avx512.vpermi2var.d.512"
    return concatenate(
        [values.code.call(low.type, name, low, sources.shuffle(h), high) for h in halves]
    )


@outlined
def _permute_by_lane(values: Value, sources: Value) -> Value:
    code = values.code
    table, chosen = code.allocate(str(values.type)), code.allocate(str(values.type))
    table.store(values)
    chosen.store(sources.freeze() & 31)
    with code.count(code.constant(I32, LANES)) as lane:
        place = chosen.offset(lane * 4)
        place.store(table.offset(place.load(I32) * 4).load(I32))
    return chosen.load(values.type)
