"""IEEE arithmetic on floats and doubles, in each rounding mode, on any host."""

from collections.abc import Callable

from labkit.ptx.codegen.formats import F32
from labkit.ptx.llvm.builder import outlined, outlined_without
from labkit.ptx.llvm.values import I32, VOID, Value, concatenate

TO_INTEGER = {"rni": "nearbyint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_LLVM_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}
_AVX512_MODES = {"rm": 9, "rp": 10, "rz": 11}  # with exceptions suppressed


def fma(a: Value, b: Value | float, c: Value | float) -> Value:
    if a.code.unit.target.has_fma:
        return a.intrinsic("fma", b, c)
    return _library_fma(a, a.like(b), a.like(c))


@outlined
def _library_fma(a: Value, b: Value, c: Value) -> Value:
    return a.intrinsic("fma", b, c)


_OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": Value.__add__,
    "sub": Value.__sub__,
    "mul": Value.__mul__,
    "div": Value.__truediv__,
    "fma": fma,
    "sqrt": lambda x: x.intrinsic("sqrt"),
}


def rounded(name: str, mode: str, *numbers: Value, ftz: bool = False) -> Value:
    """`ftz` is for float32. Only a product or a quotient can be inexact where that matters."""
    if ftz and name in ("mul", "div", "fma"):
        # The first factor, the dividend and the addend are the even ones.
        doubled = (x if index % 2 else x + x for index, x in enumerate(numbers))
        return flush_as_rounded(rounded(name, mode, *numbers), rounded(name, mode, *doubled))
    if mode == "rn":
        return _OPERATIONS[name](*numbers)
    if numbers[0].code.unit.target.has("avx512f"):
        return _with_embedded_mode(name, mode, numbers)
    return _with_host_mode(name, mode, numbers)


def whole(number: Value, mode: str) -> Value:
    return outlined_without("avx", mode, lambda x: x.intrinsic(TO_INTEGER[mode]), number)


def flush_as_rounded(result: Value, doubled: Value) -> Value:
    """.ftz rounds to 24 bits as if the exponent had no lower limit, and then flushes.

    So what only subnormal rounding lifts to the smallest normal number is zero too. `doubled` is
    twice the exact result, rounded: that has room for the 24th bit.
    """
    zero = (result.as_int() & F32.sign).as_float()
    return (abs(doubled) < 2 * F32.smallest_normal).select(zero, result)


def _with_embedded_mode(name: str, mode: str, numbers: tuple[Value, ...]) -> Value:
    code, type_ = numbers[0].code, numbers[0].type
    width = 512 // type_.bits
    stem = "vfmadd" if name == "fma" else name
    intrinsic = f"llvm.x86.avx512.{stem}.{'pd' if type_.bits == 64 else 'ps'}.512"
    parts = [
        code.call(
            type_.vector(width),
            intrinsic,
            *(number.shuffle(list(range(start, start + width))) for number in numbers),
            code.constant(I32, _AVX512_MODES[mode]),
        )
        for start in range(0, type_.lanes, width)
    ]
    return concatenate(parts)


def _with_host_mode(name: str, mode: str, numbers: tuple[Value, ...]) -> Value:
    # LLVM moves arithmetic across a change of mode, but not a volatile access. The function is
    # outlined so that no other arithmetic can come between the two changes.
    def in_mode(*values: Value) -> Value:
        code, type_ = values[0].code, values[0].type
        slots = [code.allocate(str(type_)) for _ in values]
        for slot, value in zip(slots, values, strict=True):
            slot.store(value, volatile=True)
        code.call(VOID, "llvm.set.rounding", code.constant(I32, _LLVM_MODES[mode]))
        result = _OPERATIONS[name](*(slot.load(type_, volatile=True) for slot in slots))
        slots[0].store(result, volatile=True)
        code.call(VOID, "llvm.set.rounding", code.constant(I32, _LLVM_MODES["rn"]))
        return slots[0].load(type_, volatile=True)

    in_mode.__name__ = f"{name}_{mode}"
    return outlined(in_mode)(*numbers)


def sum_rounded_to_odd(a: Value, b: Value) -> Value:
    """a + b, with its last bit set if it is inexact. Rounding that again is as good as once."""
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)
    is_inexact = error.compare("one", 0)
    overshot = is_inexact & (error.has_sign() ^ total.has_sign())
    bits = total.as_int() - overshot.resize(total.bits)
    return (bits | is_inexact.resize(total.bits)).as_float()
