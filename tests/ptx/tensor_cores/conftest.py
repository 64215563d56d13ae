from tests.ptx.conformance.conftest import needs_sm  # noqa: F401
