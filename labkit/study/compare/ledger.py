"""Where each divergence was seen, case by case: what the gate holds against a known file."""

from dataclasses import dataclass

import numpy as np

from labkit.floats import Kind
from labkit.study.compare import regions
from labkit.study.compare.trials import Divergence
from labkit.study.findings import Finding

# The last bits of a result differ between processors, so a known error may grow this much.
ERROR_GROWTH = 2
_STRAGGLERS = 0.025  # at either end: fresh random inputs reach a little past the old ones

Span = tuple[float, float] | None


@dataclass(frozen=True)
class Sighting:
    """One divergence in one case."""

    case: int
    finding: Finding
    max_ulp: float
    classes: dict[str, Finding]  # an example for each class of input
    causes: tuple[str, ...]
    spans: list[Span]  # for each argument, the least and the greatest magnitude that diverged
    # The same for the bulk of the elements that diverge clearly, and so on any processor. None if
    # there are no such elements.
    cores: list[Span] | None

    @classmethod
    def of(cls, case: int, found: Divergence, finding: Finding) -> "Sighting":
        clear = ~(found.ulps <= ERROR_GROWTH * found.budgets) | (found.kind is not Kind.INACCURATE)
        if found.by_element:
            firsts = regions.of_elements(found.operands)
            sizes = [regions.magnitudes(x) for x in found.operands]
            cores = [_span(regions.magnitudes(x[clear]), _STRAGGLERS) for x in found.operands]
        else:
            # An array of one value may stand for more elements than memory holds.
            args = [x if any(x.strides) else x.flat[:1] for x in found.args]
            firsts = {regions.of_arrays(args): 0}
            sizes = [np.array(_span(regions.magnitudes(x)) or ())[1:] for x in args]
            cores = [_span(largest) for largest in sizes]
        classes = {
            name: Finding(found.kind, found.witness(pick), 1, "", found.output)
            for name, pick in firsts.items()
        }
        worst, spans = float(np.fmax.reduce(found.ulps)), [_span(x) for x in sizes]
        return cls(
            case, finding, worst, classes, found.causes, spans, cores if clear.any() else None
        )


def _span(sizes: np.ndarray, trim: float = 0) -> Span:
    if not sizes.size:
        return None
    if dropped := int(trim * sizes.size):
        sizes = np.partition(sizes, [dropped, -dropped - 1])[dropped:-dropped]
    return float(sizes.min()), float(sizes.max())
