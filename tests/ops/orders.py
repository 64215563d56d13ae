"""Ways in which real kernels add, in the dtype of their terms."""

import numpy as np

from labkit import floats


def serial_sum(x):
    return np.cumsum(x)[-1]


def padded(x, width, fill=0):
    return np.concatenate([x, np.full(-x.size % width, fill, x.dtype)]).reshape(-1, width)


def tree(combine, x):
    while x.size > 1:
        half = x.size // 2
        x = np.concatenate([combine(x[:half], x[half : 2 * half]), x[2 * half :]])
    return x[0]


def strided_sum(x, threads=256):
    return serial_sum(np.cumsum(padded(x, threads), axis=0)[-1])


def atomic_sum(x, block):
    return serial_sum(np.random.default_rng(0).permutation(padded(x, block).sum(axis=1)))


SUMS = {
    "serial": serial_sum,
    "backwards": lambda x: serial_sum(x[::-1]),
    "two lanes": lambda x: strided_sum(x, 2),
    "192 threads": lambda x: strided_sum(x, 192),
    "pairwise": lambda x: tree(np.add, x),
    "an atomic a term": lambda x: atomic_sum(x, 1),
    "an atomic a warp": lambda x: atomic_sum(x, 32),
}


def threads_adding_in(dtype, threads, at_once=1):
    """Each thread's own sum is kept in `dtype`. The block's is taken in float32."""

    def add(x):
        turns = padded(x, threads * at_once).reshape(-1, threads, at_once)
        sums = np.zeros(threads, dtype)
        for terms in turns.transpose(0, 2, 1).reshape(-1, threads):
            sums = (sums.astype(np.float32) + terms).astype(dtype)
        return sums.astype(np.float32).sum()

    return add


def tensor_core(a, b, block, kept_bits, accumulator="float32"):
    """a @ b by the rules of Khattak and Mikaitis, for finite and normal operands."""
    (left, left_exponents), (right, right_exponents) = (
        (x.astype(np.float64), np.where(x != 0, np.frexp(x.astype(np.float64))[1] - 1, -999))
        for x in (a, b)
    )
    c = np.zeros((len(a), b.shape[1]))
    for start in range(0, len(b), block):
        part = slice(start, start + block)
        largest = (left_exponents[:, part, None] + right_exponents[part]).max(axis=1)
        largest = np.maximum(largest, np.where(c != 0, np.frexp(c)[1] - 1, -133))
        step = np.ldexp(1.0, largest - kept_bits)
        terms = np.trunc(left[:, part, None] * right[part] / step[:, None]).sum(axis=1)
        c = (terms + np.trunc(c / step)) * step
        unit = floats.ulp_of(c, accumulator)
        c = (np.trunc if accumulator == "float32" else np.rint)(c / unit) * unit
    return floats.round_to(c, a.dtype)
