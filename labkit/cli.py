"""The `labkit` command. It exits 0 on a pass, 1 on a finding and 2 on misuse.

Each subcommand imports what it needs when it runs, so that `--help` answers at once.
"""

import signal
import sys
from pathlib import Path
from typing import Any

import click

from labkit import __version__
from labkit.errors import ArgumentError, LabkitError

FINDING = 1
MISUSE = 2


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LabkitError as error:
            click.echo(f"labkit: {error}", err=True)
            sys.exit(MISUSE)
        except KeyboardInterrupt:
            click.echo("labkit: interrupted", err=True)
            sys.exit(128 + signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="labkit")
def main() -> None:
    """Find where a CUDA kernel disagrees with the right answer, and why."""


@main.command()
@click.argument("notebooks", metavar="[NOTEBOOK]...", nargs=-1)
@click.option(
    "--out",
    metavar="DIR",
    type=Path,
    default="labkit-results",
    show_default=True,
    help="Where the executed notebooks, junit.xml and index.html go.",
)
@click.option(
    "-p",
    "--parameter",
    "parameters",
    metavar="NAME VALUE",
    nargs=2,
    multiple=True,
    help="Set a parameter in each notebook that has it. May be repeated.",
)
@click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "gpu"]),
    help="Where kernels run.  [default: LABKIT_DEVICE, else auto]",
)
@click.option(
    "--timeout",
    metavar="S",
    type=float,
    default=600,
    show_default=True,
    help="The seconds that each notebook may take.",
)
@click.option(
    "--jobs",
    metavar="N",
    type=int,
    help="How many notebooks run at once.  [default: 1; with no NOTEBOOK, a core each, up to 4]",
)
def run(
    notebooks: tuple[str, ...],
    out: Path,
    parameters: tuple[tuple[str, str], ...],
    device: str | None,
    timeout: float,
    jobs: int | None,
) -> None:
    """Run the lessons, or the notebooks given, through papermill.

    A NOTEBOOK is a file, a folder of notebooks, or a lesson's number, such as 01.
    """
    from labkit import runner
    from labkit.runner.outputs import INDEX
    from labkit.runner.parameters import parse_value
    from labkit.runner.result import summary

    values = {name: parse_value(text) for name, text in parameters}
    results = runner.run(
        notebooks, out=out, parameters=values, device=device, timeout=timeout, jobs=jobs
    )
    report = f"{summary(results)}. Read them at {out / INDEX}"
    click.echo(report.encode(errors="backslashreplace").decode())
    if not all(result.ok for result in results):
        sys.exit(FINDING)


@main.command()
@click.argument("folder", metavar="DIR", type=Path)
def copy(folder: Path) -> None:
    """Copy the lessons and their kernels to DIR, to edit. Nothing is overwritten."""
    from labkit.runner.copying import copy_lab

    written, kept = copy_lab(folder)
    for path in kept:
        click.echo(f"kept {path}, which already exists")
    click.echo(f"Copied {len(written)} files. The lessons are in {folder / 'notebooks'}.")


@main.command()
def doctor() -> None:
    """Say what can run here, and how to get the rest."""
    from labkit.runner.doctor import examine

    broken = False
    for finding in examine():
        click.echo(finding)
        broken |= finding.required and not finding.works
    if broken:
        sys.exit(FINDING)


@main.command()
@click.argument("got", type=Path)
@click.argument("want", type=Path)
@click.option(
    "--max-ulp",
    metavar="N",
    type=float,
    help="Accept floats within N ULPs of WANT.  [default: only the same value]",
)
@click.option("--plot", metavar="FILE", type=Path, help="Save the map as a picture, such as a PNG.")
def diff(got: Path, want: Path, max_ulp: float | None, plot: Path | None) -> None:
    """Compare two files of tensors, saved by NumPy, safetensors or PyTorch."""
    from labkit.study.diff import diff as diff_tensors

    result = diff_tensors(got, want, max_ulp=max_ulp)
    click.echo(result)
    if plot is not None:
        figure: Any = result.plot().figure
        try:
            figure.savefig(plot)
        except (OSError, ValueError) as error:
            raise ArgumentError(f"Cannot save the map to {plot}: {error}") from None
    if not result.ok:
        sys.exit(FINDING)
