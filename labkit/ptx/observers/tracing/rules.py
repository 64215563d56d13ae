"""The machine code that decides what each floating-point result is owed to."""

import ctypes
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import DOUBLE, FLOAT, I1, I16, I32, I64, LANES, POINTER, VOID, Value
from labkit.ptx.observers.marks.engine import PIECE_BYTES, Engine
from labkit.ptx.observers.marks.products import POOL
from labkit.ptx.observers.shadows import Span, entry
from labkit.ptx.observers.tracing.causes import (
    INDEX_SHIFT,
    KINDS,
    MAX_EVENTS,
    OPERANDS,
    PARENTS,
    REACH_SHIFT,
    RECORD,
    SIGN_SHIFT,
    Book,
    Check,
    Coding,
    Kind,
    Reach,
    Rule,
)
from labkit.ptx.observers.tracing.truth import Real, choose, evaluate
from labkit.ptx.passes.meanings import Formula
from labkit.ptx.runtime.layout import Record

# The math library answers an argument that is this large with a constant infinity. That too is an
# overflow, of a size that is not known. It is taken for the square of the largest number.
_LARGE_ARGUMENT = 64.0
_ROW = 8 * LANES  # bytes of a register's words
_LEAST_TOLERANCE = 2.0**-10  # what a float32 logarithm can resolve, with a margin


class CauseEngine(Engine):
    name, field, mark = "labkit_causes", "watch0", I64

    @classmethod
    def define(cls, unit: Unit) -> None:
        super().define(unit)
        _Blame(cls.function(unit, "blame", I32, I32, POINTER, I32, I32)).emit()
        _Product(cls.function(unit, "product", I32, I32, I32, I32, I32, POINTER)).emit()

    @property
    def book(self) -> Record:
        return Record(Book, self.state["own"])

    def note_piece(self, number: Value, span: Span) -> None:
        self.book.address("pieces").offset(number * 8).store(
            span.region["host"].offset(span.offset)
        )

    def factor(self, line: Value) -> Value:
        """Where the oddest number of a row or a column is kept."""
        return self.book.address("factors").offset(line * 8)

    def line_at(self, table: Value, lane: Value) -> Value:
        return self.state["tables"].offset((table * LANES + lane) * 2).load(I16).resize(32)


class _Product(CauseEngine):
    """Emits product(..., first site, its count, first table, registers of a, of b, their words).

    Each register has a table of its lines. The words are 64 bits a lane: those of a and of b, and
    then for each site the result and c.
    """

    def emit(self) -> None:
        code = self.code
        site, count, table, of_a, of_b, words = code.arguments[4:]
        check = entry(Check, self.book["checks"], site)
        code.fill(self.book.address("factors"), 0, code.constant(I64, 8 * POOL))
        with code.count(of_a + of_b) as register, code.count(site.like(LANES)) as lane:
            line, word = (
                self.line_at(table + register, lane),
                words.offset(register * _ROW + lane * 8),
            )
            self._take(
                word, site.like(4), _coding(check, (register >= of_a).resize(32)), lambda _: line
            )
        with code.count(self.state["pieces"]) as piece:
            is_of_b = piece // 16 * 8 < self.state["columns"]
            place = self.book.address("pieces").offset(piece * 8).load(POINTER)
            coding = _coding(check, is_of_b.resize(32))
            self._take(place, site.like(PIECE_BYTES), coding, partial(self.line_of, piece))
        self.state["pieces"] = 0

        raws = code.buffer(_ROW * (1 + OPERANDS))
        with code.count(count) as index:
            pair = words.offset((of_a + of_b + index * 2) * _ROW)
            result = pair.load(I64.vector())
            raws.store(result)
            raws.offset(_ROW * OPERANDS).store(pair.offset(_ROW).load(I64.vector()))
            coding = Record(Coding, check.address("result"))
            sign = 1 << (coding["exponent_bits"] + coding["fraction_bits"]).resize(64)
            odd = (result & sign - 1 > coding["largest"]).ballot()
            none, lanes = site.like(0), code.arguments[2]
            code.call(
                VOID,
                f"{self.name}_blame",
                *code.arguments[:3],
                none,
                lanes,
                site + index,
                raws,
                odd,
                none,
            )
        code.leave()

    def _take(
        self, data: Value, size: Value, coding: Record, line: Callable[[Value], Value]
    ) -> None:
        """Hold each number in some bytes against its line's oddest. A double is read whole."""
        width = (coding["exponent_bits"] + coding["fraction_bits"] + 1) // 8
        with self.code.count((size // width).max(1)) as index:
            raw = self.code.variable(I64, 0)
            self.code.call(
                POINTER, "memcpy", raw.pointer, data.offset(index * width), width.resize(64)
            )
            number, place = _decode(raw.get(), coding), self.factor(line(index * width))
            with self.code.when(abs(number).as_int() > abs(place.load(DOUBLE)).as_int()):
                place.store(number)


def _coding(check: Record, operand: Value) -> Record:
    return Record(Coding, check.address("operands").offset(operand * ctypes.sizeof(Coding)))


def _power_of_two(exponent: Value) -> Value:
    return ((exponent + 1023).resize(64) << 52).as_float()


def _bias(coding: Record) -> Value:
    return (1 << coding["exponent_bits"] - 1) - 1


def _decode(raw: Value, coding: Record) -> Value:
    exponent_bits, fraction_bits = (
        coding[f"{x}_bits"].resize(64) for x in ("exponent", "fraction")
    )
    sign = 1 << exponent_bits + fraction_bits
    magnitude = raw & sign - 1
    placed = magnitude << 52 - fraction_bits
    finite = placed.as_float() * _power_of_two(1023 - _bias(coding))
    number = (magnitude > coding["largest"]).select((placed | 0x7FF << 52).as_float(), finite)
    return exponent_bits.eq(0).select(1.0, (raw & sign).ne(0).select(-number, number))


def _faint_below(coding: Record) -> Value:
    """A little above the smallest normal number, where x / exp(x) is when exp overflows."""
    bias = _bias(coding).max(1)
    return _power_of_two(bias // 5 + 1 - bias)


def _reach(mark: Value) -> Value:
    return mark >> REACH_SHIFT & 7


def _with_reach(mark: Value, reach: Value | int) -> Value:
    changed = mark & ~(7 << REACH_SHIFT) | mark.like(reach) << REACH_SHIFT
    return mark.ne(0).select(changed, 0)


def _truth(mark: Value) -> Real:
    return Real((mark >> SIGN_SHIFT & 1).ne(0), mark.resize(32).bitcast(FLOAT).resize(64))


def _with_truth(mark: Value, truth: Real) -> Value:
    packed = truth.is_negative.resize(64) << SIGN_SHIFT | truth.log.resize(32).as_int().resize(64)
    return mark.ne(0).select(mark | packed, 0)


def _any(conditions: list[Value]) -> Value:
    return reduce(Value.__or__, conditions)


class _Operand(NamedTuple):
    value: Value
    mark: Value
    is_literal: Value
    faint_below: Value

    @property
    def is_nan(self) -> Value:
        return self.value.is_nan() & ~self.is_literal

    @property
    def is_inf(self) -> Value:
        return abs(self.value).eq(math.inf) & ~self.is_literal

    @property
    def is_large(self) -> Value:
        return (abs(self.value) >= _LARGE_ARGUMENT) & (abs(self.value) < math.inf)

    @property
    def is_followed(self) -> Value:
        """Whether its mark holds its true value. Integer instructions pass marks on unexamined."""
        reach, size = _reach(self.mark), abs(self.value)
        overflowed = reach.eq(Reach.SPECIAL) & self.is_inf & (_truth(self.mark).log < math.inf)
        is_faint = reach.eq(Reach.FAINT) & (size < self.faint_below)
        return overflowed | is_faint | (reach.eq(Reach.ASTRAY) & (size < math.inf))

    @property
    def truth(self) -> Real:
        held, own = _truth(self.mark), Real.of(self.value)
        held = held._replace(is_negative=self.is_inf.select(own.is_negative, held.is_negative))
        return choose(self.is_followed, held, own)


class _Blame(CauseEngine):
    """Emits blame(..., lanes, site, bits of the result and operands, odd lanes, flagged lanes).

    A lane is flagged if .ftz changed its result, or if a selection took its first operand.
    """

    def __init__(self, code: Builder) -> None:
        super().__init__(code)
        self.lanes, self.site, self.raw, self.odd, self.flagged = code.arguments[4:]
        self.check = entry(Check, self.book["checks"], self.site)
        self.result = Record(Coding, self.check.address("result"))

    def emit(self) -> None:
        code, check = self.code, self.check
        codings = [_coding(check, self.site.like(i)) for i in range(OPERANDS)]
        marked = [self.slot(c["slot"]).load(I64.vector()).ne(0).ballot() for c in codings]
        answers = self.slot(self.result["slot"])
        answers.store(code.constant(I64.vector(), 0))
        with code.each_lane(_any([*marked, self.odd]) & self.lanes) as lane:
            self.operands = [self._operand(i, coding, lane) for i, coding in enumerate(codings)]
            answer, selects = answers.offset(lane * 8), check["rule"].eq(Rule.SELECTION)
            is_flagged = (self.flagged >> lane & 1).ne(0)
            with code.when(selects):
                answer.store(self._selection(is_flagged))
            with code.when(~selects):
                result = _decode(self.raw.offset(lane * 8).load(I64), self.result)
                answer.store(self._arithmetic(result, is_flagged))
            with code.when(answer.load(I64).ne(0)):
                self.state["marked"] = 1
        code.leave()

    def _operand(self, index: int, coding: Record, lane: Value) -> _Operand:
        raw = self.raw.offset((lane + (index + 1) * LANES) * 8).load(I64)
        value = self.code.variable(DOUBLE, _decode(raw, coding))
        if index < 2:
            with self.code.when(self.check["rule"].eq(Rule.PRODUCT)):
                table = self.check[("rows", "columns")[index]]
                value.set(self.factor(self.line_at(table, lane)).load(DOUBLE))
        mark = self.slot(coding["slot"], lane).load(I64)
        return _Operand(value.get(), mark, coding["is_literal"].ne(0), _faint_below(coding))

    def _arithmetic(self, result: Value, was_flushed: Value) -> Value:
        operands, compares = self.operands, self.check["rule"].eq(Rule.COMPARISON)
        is_nan, is_inf = result.is_nan(), abs(result).eq(math.inf)
        is_float = self.result["exponent_bits"].ne(0)
        tiny = _power_of_two(self.result["fraction_bits"] + 1 - _bias(self.result))
        is_tiny = is_float & (abs(result) < tiny).freeze()
        had_nan, had_inf = _any([x.is_nan for x in operands]), _any([x.is_inf for x in operands])
        is_born = ~had_nan & (is_nan | (is_inf & ~had_inf))
        # An infinity that came with the input would have been here whatever else happened.
        inf_was_given = is_inf & _any([x.is_inf & x.mark.eq(0) for x in operands])
        truth, astray = self._follow(result, is_born & is_inf, compares)

        parents = []
        for operand in operands:
            reach = _reach(operand.mark)
            still_matters = (reach >= Reach.LASTING) | (reach.eq(Reach.TINY) & (is_tiny | compares))
            still_matters |= operand.is_inf & (compares | (is_inf & ~inf_was_given))
            carries = operand.is_nan | is_born | (still_matters & ~is_nan)
            is_stale = (reach.eq(Reach.FAINT) | reach.eq(Reach.ASTRAY)) & ~operand.is_followed
            strays = operand.is_followed & astray.ne(0)
            carried = (carries & ~is_stale).select(operand.mark, 0)
            parents.append(strays.select(_with_reach(operand.mark, astray), carried))
        flush = self._log(was_flushed.select(self._number(Kind.FLUSHED), 0), [])
        parents.append(_with_reach(flush, is_tiny.select(flush.like(Reach.TINY), Reach.LASTING)))

        is_lost = had_nan & ~is_nan
        born = is_nan.select(self._number(Kind.NAN_BORN), Kind.INF_BORN)
        lost = compares.select(self._number(Kind.COMPARED), Kind.NAN_LOST)
        # A select that this decides may pass the infinity on, in the shape of a constant.
        saw_inf = compares & had_inf & ~had_nan
        otherwise = is_lost.select(lost, saw_inf.select(self._number(Kind.JOINED), 0))
        mark = self._log(is_born.select(born, otherwise), parents)
        reach = reduce(Value.max, map(_reach, parents)).min(Reach.LASTING)
        reach = is_lost.select(Reach.LASTING, reach)
        reach = (compares & reach.ne(Reach.FAINT)).select(Reach.LASTING, reach)
        reach = (is_born | saw_inf).select(Reach.SPECIAL, reach)
        return _with_truth(
            _with_reach(mark, (is_lost & compares).select(Reach.COMPARED, reach)), truth
        )

    def _follow(self, result: Value, overflows: Value, compares: Value) -> tuple[Real, Value]:
        """The true result, and the reach of an overflow that makes a finite one wrong, or 0."""
        code, check, operands = self.code, self.check, self.operands
        sign, log = code.variable(I1, 0), code.variable(DOUBLE, code.constant(DOUBLE, math.inf))
        astray, follows = code.variable(I64, 0), _any([x.is_followed for x in operands])
        with code.when(follows | overflows):
            truths = [x.truth for x in operands]
            signed = [x.negated((check["negated"] >> i & 1).ne(0)) for i, x in enumerate(truths)]
            truth = evaluate(check["formula"], signed)
            is_constant = _any([x.is_literal & abs(x.value).eq(math.inf) for x in operands])
            limit = self._limit()
            least = (is_constant & operands[0].is_large).select(limit * 2, truth.log)
            least = (least < limit).select(limit, least)
            sign.set(truth.is_negative)
            log.set(follows.select(truth.log, least))
            with code.when(follows & (abs(result) < math.inf)):
                astray.set(
                    compares.select(self._misled(truths), self._strayed(result, truth, truths))
                )
        return Real(sign.get(), log.get()), astray.get()

    def _limit(self) -> Value:
        """The logarithm of the first number that is too large for the result."""
        return (_bias(self.result) + 1).convert("sitofp", DOUBLE)

    def _strayed(self, result: Value, truth: Real, truths: list[Real]) -> Value:
        rounding = _power_of_two(2 - self.result["fraction_bits"])
        tolerance = (rounding > _LEAST_TOLERANCE).select(rounding, _LEAST_TOLERANCE)
        faint = _faint_below(self.result)
        first = self.operands[0]
        is_faint = (abs(result) < faint) & (abs(truth.number()) < faint)
        is_faint |= self.check["formula"].eq(Formula.SAME) & _reach(first.mark).eq(Reach.FAINT)
        reach = is_faint.select(first.mark.like(Reach.FAINT), Reach.ASTRAY)
        # With no formula for it, what was plainly wrong stays so.
        error = abs(truths[0].number() - first.value)
        was_wrong = _reach(first.mark).eq(Reach.ASTRAY) & (error > _LEAST_TOLERANCE)
        is_unknown = self.check["formula"].eq(Formula.OTHER) | self.result["exponent_bits"].eq(0)
        return is_unknown.select(
            was_wrong.select(reach.like(Reach.LASTING), 0),
            truth.differs_from(Real.of(result), tolerance).select(reach, 0),
        )

    def _misled(self, truths: list[Real]) -> Value:
        """The reach of a comparison, if the true values would have compared otherwise."""
        (a, b, _), (true_a, true_b, _) = self.operands, truths
        differs = ((a.value < b.value) ^ true_a.is_below(true_b)) | (
            (b.value < a.value) ^ true_b.is_below(true_a)
        )
        matters = _any([x.is_followed & _reach(x.mark).eq(Reach.ASTRAY) for x in (a, b)])
        reach = matters.select(a.mark.like(Reach.LASTING), Reach.FAINT)
        return (differs & ~a.is_inf & ~b.is_inf).select(reach, 0)

    def _selection(self, chose_first: Value) -> Value:
        first, second, tested = self.operands
        chosen = _Operand(*(chose_first.select(a, b) for a, b in zip(first, second, strict=True)))
        decider = _reach(tested.mark)
        is_nan, by_nan = chosen.value.is_nan(), decider.eq(Reach.COMPARED)
        by_inf = decider.eq(Reach.SPECIAL) | tested.is_inf
        is_special_literal = chosen.is_literal & ~(abs(chosen.value) < math.inf)
        was_given = is_nan.select(tested.is_nan, by_inf)
        is_born = is_special_literal & ~by_nan & ~was_given
        is_passing = decider.eq(Reach.SPECIAL) | decider.eq(Reach.FAINT)
        is_moot = (chosen.is_nan & ~by_nan) | (is_passing & ~is_special_literal)
        born = is_nan.select(self._number(Kind.NAN_BORN), Kind.INF_BORN)
        decided = is_nan.select(self._number(Kind.RESTORED), Kind.NAN_LOST)
        parents = [chosen.mark, is_moot.select(0, tested.mark)]
        mark = self._log(is_born.select(born, by_nan.select(decided, 0)), parents)
        reach = _reach(parents[0]).max(_reach(parents[1])).min(Reach.LASTING)
        size = (is_born & tested.is_large).select(self._limit() * 2, math.inf)
        truth = choose(chosen.mark.ne(0), _truth(chosen.mark), Real(chosen.value.has_sign(), size))
        return _with_truth(
            _with_reach(mark, (is_born | is_nan).select(Reach.SPECIAL, reach)), truth
        )

    def _number(self, number: int) -> Value:
        return self.code.constant(I32, number)

    def _log(self, kind: Value, parents: list[Value]) -> Value:
        """The mark of a new event. With no kind it is the one parent, or a join of several."""
        code, indices = self.code, [(parent >> INDEX_SHIFT).resize(32) for parent in parents]
        indices += [self._number(0)] * (PARENTS - len(indices))
        latest = reduce(Value.max, indices)
        are_several = _any([index.ne(0) & index.ne(latest) for index in indices])
        kind = (kind.eq(0) & are_several).select(Kind.JOINED, kind)
        event = code.variable(I32, latest)
        with code.when(kind.ne(0)):
            log, site = self.book["log"], self.book["first_site"] + self.site
            count = log.load(I32) + 1  # kept in record 0, which is no event
            log.store(count.min(MAX_EVENTS))
            event.set((count < MAX_EVENTS).select(count, site * KINDS + kind + MAX_EVENTS))
            place = log.offset(event.get().resize(64) * RECORD.itemsize)
            for field in [site, kind, *indices, *(operand.value for operand in self.operands)]:
                place.store(field)
                place = place.offset(field.bits // 8)
        return event.get().resize(64) << INDEX_SHIFT
