"""CUDA's integer, SIMD and dynamic-programming intrinsics, against NumPy."""

import numpy as np
import pytest

from .expressions import evaluate, mismatches


def lanewise(function, lane):
    """Applies a function, without overflow, to the 8- or 16-bit lanes of 32-bit words."""

    def reference(*words):
        lanes = [word.view(lane).astype(np.int64) for word in words]
        return np.asarray(function(*lanes), np.int64).astype(lane).view(np.uint32)

    return reference


def simd(count):
    signed, unsigned = np.dtype(f"i{4 // count}"), np.dtype(f"u{4 // count}")

    def saturated(values, lane):
        return np.clip(values, np.iinfo(lane).min, np.iinfo(lane).max)

    functions = {
        "add": (lambda x, y, z: x + y, signed),
        "sub": (lambda x, y, z: x - y, signed),
        "haddu": (lambda x, y, z: x + y >> 1, unsigned),
        "avgu": (lambda x, y, z: x + y + 1 >> 1, unsigned),
        "avgs": (lambda x, y, z: x + y + (x + y >= 0) >> 1, signed),
        "cmpeq": (lambda x, y, z: -1 * (x == y), signed),
        "setne": (lambda x, y, z: x != y, signed),
    }
    references = {}
    for sign, lane in {"s": signed, "u": unsigned}.items():
        functions |= {
            f"add{sign}s": (lambda x, y, z, lane=lane: saturated(x + y, lane), lane),
            f"sub{sign}s": (lambda x, y, z, lane=lane: saturated(x - y, lane), lane),
            f"absdiff{sign}": (lambda x, y, z: abs(x - y), lane),
            f"max{sign}": (lambda x, y, z: np.maximum(x, y), lane),
            f"min{sign}": (lambda x, y, z: np.minimum(x, y), lane),
            f"cmpgt{sign}": (lambda x, y, z: -1 * (x > y), lane),
            f"setle{sign}": (lambda x, y, z: x <= y, lane),
        }
        references[f"__vsad{sign}{count}(x, y)"] = lambda x, y, z, lane=lane: (
            abs(x.view(lane).astype(int) - y.view(lane)).reshape(-1, count).sum(axis=1)
        )
    references |= {f"__v{name}{count}(x, y)": lanewise(*f) for name, f in functions.items()}
    return references | {
        f"__vabs{count}(x)": lanewise(lambda x, y, z: abs(x), signed),
        f"__vneg{count}(x)": lanewise(lambda x, y, z: -x, signed),
        f"__vabsss{count}(x)": lanewise(lambda x, y, z: saturated(abs(x), signed), signed),
        f"__vnegss{count}(x)": lanewise(lambda x, y, z: saturated(-x, signed), signed),
    }


def scalar(function):
    """Applies a function of three Python integers, and keeps the low 32 bits."""
    return lambda *words: [r % 2**32 for r in map(function, *[word.tolist() for word in words])]


def signed(x):
    return x - (x >> 31 << 32)


WIDE = "(x * 0x100000000ull + y)"
SCALAR = {
    "__brev(x)": scalar(lambda x, y, z: int(f"{x:032b}"[::-1], 2)),
    "__clz(x)": scalar(lambda x, y, z: 32 - x.bit_length()),
    "__ffs(x)": scalar(lambda x, y, z: (x & -x).bit_length()),
    f"__popcll{WIDE}": scalar(lambda x, y, z: x.bit_count() + y.bit_count()),
    f"__clzll{WIDE}": scalar(lambda x, y, z: 64 - (x << 32 | y).bit_length()),
    "__byte_perm(x, y, 0x5432)": scalar(lambda x, y, z: (y << 32 | x) >> 16),
    "__funnelshift_r(x, y, z)": scalar(lambda x, y, z: (y << 32 | x) >> z % 32),
    "__funnelshift_lc(x, y, z)": scalar(lambda x, y, z: (y << 32 | x) << min(z, 32) >> 32),
    "__hadd(int(x), int(y))": scalar(lambda x, y, z: signed(x) + signed(y) >> 1),
    "__urhadd(x, y)": scalar(lambda x, y, z: x + y + 1 >> 1),
    "__mulhi(x, y)": scalar(lambda x, y, z: signed(x) * signed(y) >> 32),
    f"__umul64hi({WIDE}, {WIDE})": scalar(lambda x, y, z: (x << 32 | y) ** 2 >> 64),
    "__umul24(x, y)": scalar(lambda x, y, z: x % 2**24 * (y % 2**24)),
    "__sad(x, y, z)": scalar(lambda x, y, z: abs(signed(x) - signed(y)) + z),
    "x / 7 + int(y) / 10": scalar(lambda x, y, z: x // 7 + int(signed(y) / 10)),
    f"{WIDE} % (z | 1)": scalar(lambda x, y, z: (x << 32 | y) % (z | 1)),
    f"((unsigned __int128){WIDE} << 50) / (z | 1) >> 40": scalar(
        lambda x, y, z: ((x << 32 | y) << 50) // (z | 1) >> 40
    ),
    "__dp4a(x, 0x01020304u, z)": scalar(
        lambda x, y, z: z + sum((x >> 8 * i & 255) * (4 - i) for i in range(4))
    ),
    "__vimax3_s32(x, y, z)": scalar(lambda *words: max(map(signed, words))),
    "__viaddmin_u32(x, y, z)": scalar(lambda x, y, z: min((x + y) % 2**32, z)),
    "__vimin3_s16x2_relu(x, y, z)": lanewise(lambda *v: np.maximum(np.min(v, axis=0), 0), np.int16),
    "__viaddmax_u16x2(x, y, z)": lanewise(
        lambda x, y, z: np.maximum((x + y) % 2**16, z), np.uint16
    ),
}


@pytest.mark.parametrize("sm", [75, 100])
def test_integer_intrinsics(device, needs_sm, sm):
    needs_sm(sm)
    rng = np.random.default_rng(0)
    edges = rng.choice([0, 0, 1, 0x7F, 0x80, 0xFF, 0xFF], (3, 2048))
    inputs = np.hstack([edges, rng.integers(0, 256, (3, 2048))]).astype(np.uint8).view(np.uint32)
    references = SCALAR | simd(2) | simd(4)
    options = {"arch": f"compute_{sm}", "flags": ["--device-int128"]}
    results = evaluate(list(references), inputs, "unsigned", "unsigned", np.uint32, **options)
    assert mismatches(results, inputs, references, np.equal) == []
