from tests.ptx.conformance.conftest import needs_sm, optimise  # noqa: F401
