"""Moved to `context`."""

from labkit.devices.context import Launch, ran_on, watch

__all__ = ["Launch", "ran_on", "watch"]
