"""The check's report, from pytest's XML: measurements, skips, failures, and then one table."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from gpu_check import STAGES, step_of

_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_MOST_LINES = 12  # of one failure. The logs have the rest.


class Result(NamedTuple):
    step: str
    name: str
    outcome: str  # "passed", "failed" or "skipped"
    note: str = ""
    figures: Mapping[str, str] = {}


def read(junit: Path) -> list[Result]:
    results = []
    for case in ElementTree.parse(junit).iter("testcase"):
        if not case.get("name"):  # pytest leaves one for the test that it was interrupted in
            continue
        name = f"{case.get('classname')}::{case.get('name')}".lstrip(":")
        step = step_of(name)
        if step != "tests":
            name = name.partition("[")[2].removesuffix("]") or step
        end = next((child for child in case if child.tag in _OUTCOMES), None)
        outcome, note = ("passed", "") if end is None else (_OUTCOMES[end.tag], _cause(end))
        figures = {each.attrib["name"]: each.attrib["value"] for each in case.iter("property")}
        results.append(Result(step, name, outcome, note, figures))
    return results


def _cause(end: ElementTree.Element) -> str:
    message = end.get("message", "")
    # For a file that did not import, the message says no more than that.
    if not message.startswith("collection"):
        return message
    last = (end.text or message).splitlines()[-1]
    return last.partition("Skipped: ")[2][:-2] or last


def text(results: Sequence[Result], rehearsal: bool, seconds: float, out: Path) -> str:
    steps = {s: own for stage in STAGES for s in stage if (own := _of_step(results, s))}
    subject = "Rehearsal, with the CPU on both sides" if rehearsal else "GPU check"
    heading = f"{subject}: {seconds:.0f} s. Logs, outputs and their archives are in {out}"
    sections = [section for step, own in steps.items() for section in _sections(step, own)]
    return "\n\n".join([*sections, heading, _table([_row(*each) for each in steps.items()])])


def _of_step(results: Sequence[Result], step: str) -> list[Result]:
    return sorted((result for result in results if result.step == step), key=lambda r: r.name)


def _sections(step: str, results: Sequence[Result]) -> Iterator[str]:
    if measured := [{step: result.name, **result.figures} for result in results if result.figures]:
        yield _table(measured)
    if skips := Counter(result.note for result in results if result.outcome == "skipped"):
        yield "\n".join(f"Skipped in {step}: {count} ({why})" for why, count in skips.items())
    for result in results:
        if result.outcome == "failed":
            cause = "\n".join(result.note.splitlines()[:_MOST_LINES])
            yield f"FAILED in {step}: {result.name}\n{textwrap.indent(cause, '    ')}"


def _row(step: str, results: Sequence[Result]) -> dict[str, str]:
    counts = Counter(result.outcome for result in results)
    verdict = "FAILED" if counts["failed"] else "ok" if counts["passed"] else "nothing ran"
    cells = {outcome: str(counts[outcome]) for outcome in ("passed", "failed", "skipped")}
    return {"step": step, "result": verdict, **cells}


def _table(records: Sequence[dict[str, str]]) -> str:
    columns = list(dict.fromkeys(column for record in records for column in record))
    lines = [columns, *([record.get(column, "") for column in columns] for record in records)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
