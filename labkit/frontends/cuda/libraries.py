"""Which of a file's includes its kernel can do without."""

import re
from collections.abc import Set

from labkit.frontends.cuda import shims

# Host libraries. None of them sets a macro by which other people's device code is configured.
_HOST = re.compile(
    r"""(torch|ATen|c10|TH\w*|pybind11|nanobind|numpy|sys|linux|arpa|netinet|GL|GLFW|nvtx3
        |opencv2|boost|fmt|gtest|benchmark|spdlog|thrust|cub/device)/(?!.*BFloat16-math).*
    |(Python|cublas\w*|cudnn\w*|cufft\w*|cusparse\w*|cusolver\w*|curand|nccl|mpi|omp|nvml|nvrtc|npp\w*
        |nvToolsExt\w*|cuda_(runtime_api|gl_interop|occupancy)|cuda\w*Typedefs|pthread|windows|fcntl
        |dlfcn|dirent|getopt|signal|malloc|memory|ctype|strings|stdarg|glob|\w+intrin)\.h
    |\w+""",  # the C++ standard library
    re.VERBOSE,
)
_THRUST_ON_THE_DEVICE = re.compile(r"thrust/(pair|tuple|complex|functional|swap|limits)\.h")
# These take NVRTC up to seconds, so they stay only for code that has one of their words.
_SLOW = {
    re.compile(r"cub/(?!device/).*"): re.compile(r"cub|CUB_\w+"),
    re.compile(r"cooperative_groups.*"): re.compile(r"cooperative_groups"),
    re.compile(r"mma\.h"): re.compile(r"nvcuda"),
    re.compile(r"cuda/.*"): re.compile(r"cuda|_?_?CCCL\w+|NV_\w+"),
    _THRUST_ON_THE_DEVICE: re.compile(r"thrust"),
}


def is_host_library(header: str) -> bool:
    if _THRUST_ON_THE_DEVICE.fullmatch(header):
        return False
    return header not in shims.stand_ins() and _HOST.fullmatch(header) is not None


def is_spare(header: str, words: Set[str]) -> bool:
    """Whether device code that is made of these words has no use for the header."""
    for pattern, sign in _SLOW.items():
        if pattern.fullmatch(header):
            return not any(map(sign.fullmatch, words))
    return is_host_library(header) or shims.lends_nothing(header, words)
