"""`pytest --emulate=H100`: a project's own GPU tests, on the CPU. Inert without the option."""

from contextlib import ExitStack

import pytest

from labkit.errors import LabkitError

_HEADER = pytest.StashKey[str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("labkit").addoption(
        "--emulate",
        metavar="CARD",
        help="run Triton and labkit kernels on the CPU, compiled for a card such as A100 or H100",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py often asks whether there is a GPU."""
    _start(early_config, early_config.known_args_namespace.emulate)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    """For a plugin that a conftest.py names, which is too late for the hook above."""
    _start(config, config.getoption("emulate"))


def pytest_report_header(config: pytest.Config) -> str | None:
    return config.stash.get(_HEADER, None)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    config = terminalreporter.config
    if _HEADER in config.stash and not terminalreporter.showheader:  # -q must not pass for a GPU
        terminalreporter.write_line(config.stash[_HEADER])


def _start(config: pytest.Config, name: str | None) -> None:
    if name is None or _HEADER in config.stash:
        return
    from labkit.frontends.emulation import emulate

    stack = ExitStack()
    try:
        card = stack.enter_context(emulate(name))
    except LabkitError as error:
        raise pytest.UsageError(f"--emulate: {error}") from None
    config.add_cleanup(stack.close)
    config.stash[_HEADER] = (
        f"labkit: emulating {card.name} (sm_{card.sm}). Kernels run from their PTX on the CPU, and "
        "so do torch's own ops. No result comes from a GPU."
    )
