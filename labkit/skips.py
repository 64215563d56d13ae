"""Libraries that could not run. `labkit run` listens to this logger, for its reports."""

import logging

_log = logging.getLogger("labkit.skips")


def note(name: str, reason: str) -> None:
    _log.info("%s: %s", name, reason)
