"""Asks ptxas, from Triton's wheel, what is valid PTX."""

import re
import subprocess
from importlib import metadata


def rejected_lines(text, folder):
    """The first error on each line. One that has no line is under 0."""
    programs = {file.name: file.locate() for file in metadata.files("triton")}
    (path := folder / "asked.ptx").write_text(text)
    arch = (re.findall(r"\.target\s+(sm_\d+a?)", text) or ["sm_90"])[0]
    command = [programs["ptxas-blackwell"], f"-arch={arch}", "-O0", path, "-o", folder / "a.cubin"]
    done = subprocess.run(command, capture_output=True, text=True)
    errors = re.findall(r"(?:line (\d+); )?(?:error|fatal) *: (.*)", done.stderr)
    assert done.returncode >= 0 and bool(errors) == bool(done.returncode), done.stderr[-300:]
    found = {int(line or 0): message for line, message in reversed(errors)}
    if stop := re.search(r"line (\d+); fatal", done.stderr):  # it read no further
        lines = text.split("\n")
        if lines[int(stop[1]) - 1].endswith(";"):
            lines[int(stop[1]) - 1] = ""
            return rejected_lines("\n".join(lines), folder) | found
    return found
