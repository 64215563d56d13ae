"""Blank out of a unit all that one kernel does not need, so that NVRTC meets no host code.

Every line keeps its number, and NVRTC still does the preprocessing. Nothing may go that could
change what the kernel computes: what is blanked by mistake must show as a compile error.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from labkit.frontends.cuda import libraries, nvrtc, shims
from labkit.frontends.cuda.cxx.outline import Declaration, outline
from labkit.frontends.cuda.cxx.tokens import Directive, Macros, lex, words_in
from labkit.frontends.cuda.source import Unit

_ERROR = re.compile(r"^(.+)\((\d+)\): (?:catastrophic )?error\b[^:]*: (.*)", re.MULTILINE)
_UNKNOWN_NAME = re.compile(
    r"is undefined|has no member|must be a (class or )?namespace name|is not a (class )?template"
    r"|incomplete type|dynamic initialization|constant value"
)
# Code asks for these before it says __device__ or `aligned`. Defining them would mislead CCCL.
_ONLY_NVCC_DEFINES = re.compile(r"\b(__NVCC__|__GNUC__)\b")
_MARKED_LAMBDA = re.compile(
    r"(?<=[^\]]\])(?:[ \t]*__(?:host|device)__)+"
)  # NVRTC takes no mark there
_KEPT_DIRECTIVES = ("if", "el", "endif", "define", "undef")
_NEVER_FROM_A_HEADER = re.compile(r"_\w*|\w*(ROCM|HIP|MUSA)\w*|CUDA(RT)?_VERSION|NDEBUG")

Edit = tuple[int, int, str]


class Survey:
    """The declarations and macros of a unit."""

    def __init__(self, unit: Unit, flags: Sequence[str]) -> None:
        self.unit = unit
        self.directives = {name: lex(text).directives for name, text in unit.linked.items()}
        self.given = [flag[2:].replace("=", " ", 1) for flag in flags if flag[:2] in ("-D", "-U")]
        lists = [*self.directives.values(), lex(shims.torch_header()).directives]
        defined = (one.rest for directives in lists for one in directives if one.kind == "define")
        self.macros = Macros([*self.given, *defined])
        self.outlines = {name: outline(text, self.macros) for name, text in unit.linked.items()}
        # What is included in the midst of a declaration, such as a table's numbers, is part of it.
        pending = [(name, one) for name, found in self.outlines.items() for one in found]
        self.fragments: set[str] = set()
        for name, declaration in pending:
            for header in self._included(name, declaration.start, declaration.end):
                declaration.words |= words_in(unit.linked[header])
                self.fragments.add(header)
        for header in self.fragments:
            self.outlines[header] = []
        self.declarations = [
            one for found in self.outlines.values() for top in found for one in top.walk()
        ]
        on_device = {n for one in self.declarations if not one.is_host for n in one.names}
        for one in self.declarations:  # a specialisation need not repeat its template's __device__
            one.is_host &= not (one.is_specialisation and on_device.intersection(one.names))

    @cached_property
    def kernels(self) -> list[Declaration]:
        return [one for one in self.declarations if one.is_kernel and not one.is_host]

    def includes(self, name: str) -> list[Directive]:
        return [one for one in self.directives[name] if one.kind == "include"]

    def _included(self, name: str, start: int, end: int, depth: int = 0) -> Iterator[str]:
        for include in self._local_includes[name] if depth < 8 else ():
            if start <= include.start < end:
                yield (header := include.rest[1:-1])
                yield from self._included(header, 0, len(self.unit.linked[header]), depth + 1)

    @cached_property
    def _local_includes(self) -> dict[str, list[Directive]]:
        linked = self.unit.linked
        return {n: [i for i in self.includes(n) if i.rest[1:-1] in linked] for n in linked}


class Pruning:
    """What is left of a unit for the kernel that a C++ expression names."""

    def __init__(self, survey: Survey, expression: str) -> None:
        self._survey, self._expression = survey, expression
        self._deleted: set[Declaration] = set()  # whose body is gone, so that a use is an error
        self._dropped: set[Declaration] = set()
        self._causes: dict[
            str, str
        ] = {}  # of each name that was given up: the log from its error on
        self._by_name: dict[str, list[Declaration]] = defaultdict(list)
        self._unnamed = []
        wanted = words_in(expression)
        self._candidates = [
            one
            for one in survey.declarations
            if not one.is_host and not (one.is_kernel and one.names[0] not in wanted)
        ]
        primaries = {n for one in self._candidates if not one.is_specialisation for n in one.names}
        for one in self._candidates:
            # A library may use an operator, or a specialisation of its own template, unseen.
            if not primaries.intersection(one.names) and not (one.kind == "macro" and one.parts):
                self._unnamed.append(one)
            for name in one.names:
                self._by_name[name].append(one)
        self._select()

    def unit(self) -> Unit:
        linked = {}
        for name, text in self._survey.unit.linked.items():
            edits = [edit for one in self._survey.outlines[name] for edit in self._edits(one)]
            edits += [(one.start, one.end, "") for one in self._spare_includes(name)]
            text = _MARKED_LAMBDA.sub("", _edited(text, edits))
            linked[name] = _ONLY_NVCC_DEFINES.sub("__CUDACC_VER_MAJOR__", text)
        return replace(self._survey.unit, linked=linked, needs=frozenset(self._words))

    def retreat(self, log: str) -> bool:
        """Give up the declarations that NVRTC rejects. False if that leaves nothing to try.

        An overload that the kernel does not call, or a namesake of one of its variables, may well
        need a host library.
        """
        before = len(self._deleted), len(self._dropped)
        errors = [error for error in _ERROR.finditer(log) if error[1] in self._survey.outlines]
        for error in [error for error in errors if _UNKNOWN_NAME.search(error[3])] or errors:
            name, number, message = error.groups()
            text = self._survey.unit.linked[name]
            start = sum(len(line) + 1 for line in text.split("\n", int(number) - 1)[:-1])
            line = range(start, start + len(text[start:].partition("\n")[0]))
            found = [one for one in self._survey.outlines[name] if _touches(one, line)]
            found = [part for one in found for part in one.walk() if part in self._kept]
            if any(one.is_kernel for one in found):
                return False
            if len(found) == 1:  # else it is not known which one is at fault
                given_up = self._give_up(found[0], line, message)
                cause = self.root_cause(log[error.start() :])
                self._causes = dict.fromkeys(given_up.names, cause) | self._causes
        self._select()
        return (len(self._deleted), len(self._dropped)) != before

    def root_cause(self, log: str) -> str:
        """The log, or if it begins by missing what was given up, the earlier one that says why."""
        first = _ERROR.search(log)
        quoted = re.findall(r"\w+", " ".join(re.findall(r'"(.*?)"', first[3]))) if first else []
        return next((self._causes[word] for word in quoted if word in self._causes), log)

    def host_declaration(self, name: str) -> str | None:
        """Where something of this name was blanked as host code."""
        for file, found in self._survey.outlines.items():
            for top in found:
                if any(one.is_host and name in one.names for one in [top, *top.parts]):
                    return f"{file}({top.text.count(chr(10), 0, top.start) + 1})"
        return None

    def missing_headers(self) -> list[str]:
        """Those that were left out because they are nowhere to be found."""
        found = (one for name in self._survey.outlines for one in self._spare_includes(name))
        return list(dict.fromkeys(one.rest for one in found if _is_missing(one.rest[1:-1])))

    def _give_up(self, one: Declaration, line: range, message: str) -> Declaration:
        member = next((part for part in one.parts if _touches(part, line)), None)
        if member and member.kind == "function" and "virtual" not in member.marks:
            one = member
        is_unknown = _UNKNOWN_NAME.search(message) is not None
        if not (one.body and (one.kind == "function" or one.is_specialisation)):
            self._dropped |= {one} if is_unknown else set()
            return one
        # Without an overload or a specialisation, another would be chosen in silence. That cannot
        # happen if its heading names a type that does not exist.
        heading = self._survey.macros.reach(words_in(one.text[one.start : one.body[0]]))
        culprits = re.findall(r'"(\w+)"', message)[-1:]
        is_in_heading = heading.issuperset(culprits) if culprits else line.stop <= one.body[0]
        (self._dropped if is_unknown and is_in_heading else self._deleted).add(one)
        return one

    def _select(self) -> None:
        macros = self._survey.macros
        self._kept: set[Declaration] = set()
        self._words: set[str] = set()
        pending, new = list(self._unnamed), words_in(self._expression)
        while new or pending:
            for one in pending:
                if one not in self._kept and one not in self._dropped:
                    self._kept.add(one)
                    new |= self._words_of(one)
            new = macros.reach(new - self._words, [*self._by_name, *macros]) - self._words
            self._words |= new
            pending, new = [one for word in new for one in self._by_name.get(word, ())], set()

    def _words_of(self, one: Declaration) -> set[str]:
        words = set(one.words)
        for part in () if one in self._deleted else one.parts:
            if not part.is_host and part not in self._dropped:
                words |= self._words_of(part)
        return words

    def _edits(self, one: Declaration, is_member: bool = False) -> list[Edit]:
        if one.kind == "macro" and one.parts:
            return self._macro_edits(one, is_member)
        if one.is_host or one in self._dropped or not (is_member or one in self._kept):
            return [(one.start, one.end, "")]
        if one in self._deleted and one.body:
            return [(*one.body, "= delete;" if one.kind == "function" else "{}")]
        return [edit for part in one.parts for edit in self._edits(part, is_member=True)]

    def _macro_edits(self, one: Declaration, is_member: bool) -> list[Edit]:
        edits = [self._edits(part, is_member) for part in one.parts]
        pairs = zip(one.parts, edits, strict=True)
        if all(found == [(part.start, part.end, "")] for part, found in pairs):
            return [(one.start, one.end, "")]
        if not any(edits) or len({part.text for part in one.parts}) > 1:
            return []  # of several definitions, only NVRTC knows which one counts
        expansion = _edited(one.parts[0].text, [edit for found in edits for edit in found])
        return [(one.start, one.end, expansion)]

    def _spare_includes(self, name: str) -> Iterator[Directive]:
        for include in self._survey.includes(name):
            header = include.rest[1:-1]
            if header in self._survey.unit.linked or include.rest[:1] not in '"<':
                continue
            # A project's own header may hold an overload that the kernel would call.
            is_foreign = include.rest.startswith("<") and not header.endswith(".cuh")
            if libraries.is_spare(header, self._words) or (
                is_foreign and _is_missing(header) and not self.undecided_macros()
            ):
                yield include

    def undecided_macros(self) -> set[str]:
        """Those that the kernel's code depends on, and that a missing header might define."""
        survey = self._survey
        found: set[str] = set()
        settled = {definition.split()[0] for definition in survey.given if definition}
        for name, text in survey.unit.linked.items():
            defines = [one for one in survey.directives[name] if one.kind == "define"]
            named = [(re.split(r"\W", one.rest)[0], one) for one in defines]
            spans = [(one.start, one.end) for one in survey.outlines[name] if one in self._kept]
            spans += [(one.start, one.end) for macro, one in named if macro in self._words]
            conditionals = lex(text).conditionals
            for start, end, tested in conditionals:
                if any(first < end and start < last for first, last in spans):
                    found |= tested
            for macro, one in named:
                around = (c for c in conditionals if c.start < one.start < c.end)
                is_a_default = one.rest != macro and any(macro in c.tested for c in around)
                settled |= set() if is_a_default else {macro}
        return {macro for macro in found - settled if not _NEVER_FROM_A_HEADER.fullmatch(macro)}


def _touches(one: Declaration, line: range) -> bool:
    return one.start < line.stop and line.start < one.end


def _is_missing(header: str) -> bool:
    return not (libraries.is_host_library(header) or nvrtc.provides(header))


def _edited(text: str, edits: Iterable[Edit]) -> str:
    """Replace each stretch, but for its line breaks and the directives that later lines rely on."""
    kept = [one for one in lex(text).directives if one.kind.startswith(_KEPT_DIRECTIVES)]
    pieces, position, index = [], 0, 0
    for start, end, replacement in sorted(edits):
        if start < position:  # an include inside a function that is gone
            continue
        pieces += [text[position:start], replacement or " "]
        while index < len(kept) and kept[index].start < end:
            directive, index = kept[index], index + 1
            if directive.start >= start:
                pieces.append("\n" * text.count("\n", start, directive.start))
                pieces.append(text[directive.start : directive.end])
                start = directive.end
        pieces.append("\n" * text.count("\n", start, end))
        position = end
    return "".join([*pieces, text[position:]])
