"""What the notebooks share: listings, exercises, widgets and plots."""

from labkit.course.casts import conversions
from labkit.course.exercise import check
from labkit.course.installed import installed_lines
from labkit.course.lengths import errors_by_length
from labkit.course.listing import ptx, source
from labkit.course.measure import can_run, judge, outcome
from labkit.course.page import needs, start, table
from labkit.course.plots import plot_errors, plot_lines, plot_matrices, plot_outcomes, plot_points
from labkit.course.random_reductions import random_failures
from labkit.course.underflow import underflow_errors
from labkit.course.variants import named as kernel
from labkit.course.widget import explore

__all__ = [
    "can_run",
    "check",
    "conversions",
    "errors_by_length",
    "explore",
    "installed_lines",
    "judge",
    "kernel",
    "needs",
    "outcome",
    "plot_errors",
    "plot_lines",
    "plot_matrices",
    "plot_outcomes",
    "plot_points",
    "ptx",
    "random_failures",
    "source",
    "start",
    "table",
    "underflow_errors",
]
