"""Every kernel of the lessons, for tools that go through them all."""

from labkit.course.variants import Variant, declared


def all_variants() -> list[Variant]:
    """Every bundled kernel, once for each dtype that it has."""
    return [variant.of(dtype) for variant in declared() for dtype in variant.dtypes]
