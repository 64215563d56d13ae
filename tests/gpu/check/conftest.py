"""The steps of `make gpu-check`. Each test here is named for its step."""

import pytest

from tests.gpu.recordings import Visit


@pytest.fixture
def visit(request):
    options = request.config.option
    return Visit(options.out, options.rehearse, is_whole=not options.match)


@pytest.fixture
def figures(record_property):
    """Gives the test a row in the report's table of measurements."""

    def record(row):
        for column, value in row.items():
            record_property(column, value)

    return record
