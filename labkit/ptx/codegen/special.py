"""The read-only registers, such as %tid.x."""

from labkit.ptx.codegen.context import Context
from labkit.ptx.codegen.ramps import LAST_LANE, Ramp
from labkit.ptx.limits import MAX_THREADS
from labkit.ptx.llvm.values import I32, LANES, Value

_TICKS = 256  # a clock moves only when it is read, so that runs repeat and timed waits end
_CLOCKS = {
    "clock": 0,
    "clock64": 0,
    "clock_hi": 32,
    "globaltimer": 0,
    "globaltimer_lo": 0,
    "globaltimer_hi": 32,
}

# One multiprocessor, and clusters of one block.
_CONSTANTS = {
    **dict.fromkeys(("smid", "gridid", "envreg", "cluster_ctaid", "cluster_ctarank"), 0),
    **dict.fromkeys(("nsmid", "cluster_nctaid", "cluster_nctarank"), 1),
    "is_explicit_cluster": 0,
    "nwarpid": MAX_THREADS // LANES,
}
_LANE_MASKS = {
    "lanemask_eq": [1 << lane for lane in range(LANES)],
    "lanemask_lt": [(1 << lane) - 1 for lane in range(LANES)],
    "lanemask_le": [(2 << lane) - 1 for lane in range(LANES)],
    "lanemask_ge": [2**LANES - (1 << lane) for lane in range(LANES)],
    "lanemask_gt": [2**LANES - (2 << lane) for lane in range(LANES)],
}


def varies_by_lane(name: str, whole_rows: bool) -> bool:
    return name.startswith(("%tid.x" if whole_rows else "%tid", "%lane"))


def _thread_ids(context: Context, axis: str) -> Value:
    index = context.warp["first_thread"] + MAX_THREADS * "xyz".index(axis)
    return context.worker["thread_ids"].offset(index * 4)


def special_ramp(context: Context, name: str) -> Ramp | None:
    worker = context.worker
    stem, _, axis = name.removeprefix("%").partition(".")
    match stem:
        case "tid" if context.whole_rows:
            base = _thread_ids(context, axis).load(I32)
            return (
                Ramp(base, 1, clear=-MAX_THREADS % 2**32 | LAST_LANE) if axis == "x" else Ramp(base)
            )
        case "ntid" | "ctaid" | "nctaid" | "clusterid" | "nclusterid":
            return Ramp(worker[f"{stem.replace('cluster', 'cta')}_{axis}"])
        case "laneid":
            return Ramp(context.code.constant(I32, 0), step=1, clear=2**32 - 1)
        case "warpid":
            return Ramp(context.warp["first_thread"] // LANES)
        case "dynamic_smem_size":
            return Ramp(worker["dynamic_shared"])
    return None


def read_special(context: Context, name: str) -> Value | None:
    code, worker = context.code, context.worker
    stem, _, axis = name.removeprefix("%").partition(".")
    if ramp := special_ramp(context, name):
        return ramp.bits
    if stem == "tid":
        return _thread_ids(context, axis).load(I32.vector())
    if stem in _LANE_MASKS:
        return code.vector(I32, _LANE_MASKS[stem])
    if stem in _CLOCKS:
        worker["clock"] += _TICKS
        return (worker["clock"] >> _CLOCKS[stem]).splat()
    number = _CONSTANTS.get(stem.rstrip("0123456789"))
    return None if number is None else code.constant(I32.vector(), number)
