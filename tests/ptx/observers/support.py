import numpy as np

import labkit as lk
from labkit.devices import context

HEAD = """__global__ void k(const float* x, float* y, int* c) {
int t = threadIdx.x, b = blockIdx.x, lane = t % 32, warp = t / 32; __shared__ float s[256];
"""


def observe(observer, body, grid=1, block=64, before="", x=None, y=None, arch=None, **options):
    """The findings of one launch. Lines count from the body's first, which is 1."""
    kernel = lk.Kernel(f"{before}\n#line 1\n{HEAD}#line 1\n{body}\n}}", "k", arch=arch)
    x = np.arange(1, 1025, dtype=np.float32) if x is None else x
    y = np.zeros(1024, np.float32) if y is None else y
    with context.using(observers=[observer]):
        kernel.launch(grid, block, (x, y, np.zeros(256, np.int32)), **options)
    return observer.findings
