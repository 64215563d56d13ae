"""Hold CUDA's float32 functions to NVIDIA's bounds, those of one argument on every input."""

import sys

import labkit as lk

# NVIDIA's bounds for float32 (CUDA Programming Guide 13.1), in steps from the rounded result.
BOUNDS = {
    0: {
        "add": "x + y",
        "subtract": "x - y",
        "multiply": "x * y",
        "divide": "x / y",
        "fma": "fmaf(x, y, z)",
        "sqrt": "sqrtf(x)",
        "fmod": "fmodf(x, y)",
        "ieee_remainder": "remainderf(x, y)",
        "floor": "floorf(x)",
        "ceil": "ceilf(x)",
        "trunc": "truncf(x)",
        "round": "rintf(x)",
        "round_away": "roundf(x)",
    },
    1: {name: f"{name}f(x)" for name in "cbrt expm1 log log2 log1p sinpi cospi".split()},  # noqa: SIM905
    2: {
        name: f"{name}f(x)"
        for name in "rsqrt exp exp2 exp10 log10 sin cos asin acos atan cosh tanh erf erfinv".split()  # noqa: SIM905
    },
    3: {
        "hypot": "hypotf(x, y)",
        "atan2": "atan2f(x, y)",
        "sinh": "sinhf(x)",
        "asinh": "asinhf(x)",
        "atanh": "atanhf(x)",
    },
    4: {"tan": "tanf(x)", "acosh": "acoshf(x)", "pow": "powf(x, y)", "erfc": "erfcf(x)"},
}


def main(names: list[str]) -> None:
    for bound, expressions in BOUNDS.items():
        for op, expression in expressions.items():
            if op in names or not names:
                s = lk.sweep(op, lk.elementwise(expression))
                verdict = "keeps" if s.ok and s.max_ulp <= bound + 0.5 else "BREAKS"
                found = f"{s.max_ulp:6.3f} ULP on {s.count:>13,} inputs"
                print(f"{expression:18}{found} {verdict} its bound of {bound}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
