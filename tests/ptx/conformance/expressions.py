"""Runs many CUDA C++ expressions in one kernel, since compiling costs far more than running."""

import numpy as np

import labkit as lk

_SOURCE = """\
{prelude}
extern "C" __global__ void evaluate(const {source}* in, {result}* out, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    {source} x = in[i], y = in[n + i], z = in[2 * n + i];
    {result} r = {{}};
    switch (blockIdx.y) {{
{branches}
    }}
    out[blockIdx.y * n + i] = r;
}}
"""


def evaluate(expressions, inputs, source, result, dtype, prelude="", **options):
    """Each expression in x, y and z, the three rows of `inputs`. Gives {expression: results}.

    `source` and `result` are C++ types, and `dtype` is the result's.
    """
    branches = "\n".join(f"    case {i}: r = {e}; break;" for i, e in enumerate(expressions))
    text = _SOURCE.format(prelude=prelude, source=source, result=result, branches=branches)
    length = inputs.shape[1]
    got = np.zeros((len(expressions), length), dtype)
    grid = (-(-length // 128), len(expressions))
    lk.Kernel(text, "evaluate", **options).launch(grid, 128, (inputs, got, length))
    return dict(zip(expressions, got, strict=True))


def mismatches(results, inputs, references, agree):
    """A line for each expression whose results `agree(got, want)` rejects."""
    lines = []
    for expression, got in results.items():
        with np.errstate(all="ignore"):
            want = np.asarray(references[expression](*inputs))
            bad = ~agree(got, want)
        if bad.any():
            i = bad.argmax()
            lines.append(
                f"{expression}: {bad.sum()} wrong; {inputs[:, i]} -> {got[i]}, not {want[i]}"
            )
    return lines
