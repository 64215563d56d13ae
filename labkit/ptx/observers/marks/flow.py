"""From a kernel's instructions to the steps that move their marks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from labkit.ptx.codegen import access
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.values import I16, LANES, POINTER, Value, integer
from labkit.ptx.observers.marks.engine import ALL_LANES, BLOCK_LANES, STAGE, Engine, Move, State
from labkit.ptx.observers.marks.products import Element, Operands
from labkit.ptx.observers.probes import (
    Detour,
    Emit,
    Plan,
    address_in,
    call,
    in_memory,
    lanes_running,
    probe,
    replay,
    touches_memory,
)
from labkit.ptx.passes.flow import build_blocks
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.liveness import Liveness, Numbering, registers_derived_from
from labkit.ptx.passes.meanings import (
    Byte,
    absorbing_value,
    byte_flow,
    bytes_of,
    extended,
    size_moved,
    size_of,
    vector_length,
)
from labkit.ptx.runtime.layout import Record
from labkit.ptx.syntax.tree import (
    TYPE_BITS,
    Group,
    Instruction,
    Operand,
    Register,
    registers_in,
)

_STAGED = 1  # the first slot of the stage
_KEEP_BYTES_APART = (
    *(Effect.LOAD, Effect.STORE, Effect.SELECT, Effect.SHUFFLE),
    *(Effect.MATRIX_MOVE, Effect.MATRIX_PRODUCT),
)


class Flow(Plan):
    """Steps wait in line, and a later probe runs all that are waiting.

    That is sound because marks never depend on values, except through masks and tables of lanes,
    which small probes note down on the way.
    """

    engine: ClassVar[type[Engine]]

    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        self.tracked: set[Register] = set()
        self.slot_count, self.mask_count = _STAGED + STAGE, 2
        self._steps: list[tuple[int, ...]] = [(Move.END, 0, 0, 0, 0)]
        self._waiting = 1
        self._tables: list[Sequence[int]] = []
        self._fixed_tables: dict[object, int] = {}
        self._slots: dict[Register, list[int]] = {}
        self._spare: list[int] = []
        self._spares_taken = 0

    @cached_property
    def program(self) -> np.ndarray:
        return np.array(self._steps, np.uint32)

    @cached_property
    def tables(self) -> np.ndarray:
        return np.array(self._tables, np.uint16)

    @cached_property
    def unset(self) -> list[Register]:
        """The registers that may be read before anything is written to them."""
        blocks, numbering = build_blocks(self.body), Numbering()
        return numbering.registers(Liveness(blocks, numbering).live_in[blocks[0]])

    def track(self, is_origin: Callable[[Instruction], bool], others: Iterable[Register]) -> None:
        """Only what comes from an origin gets slots. One serves all its bytes where it can."""
        given = set(others)
        self.tracked = given | registers_derived_from(
            self.body, lambda i: is_origin(i) or not given.isdisjoint(i.reads())
        )
        followed = [i for i in self.body if not self.tracked.isdisjoint(i.writes())]
        self._flows = {i: byte_flow(i, self.literals) for i in followed}
        keepers = [i for i in self.body if self._flows.get(i) or i.does(*_KEEP_BYTES_APART)]
        written = {register for i in keepers for register in i.writes()}
        self._parted = written.intersection(register for i in keepers for register in i.reads())

    def track_bytes(self, *registers: Register) -> None:
        self.tracked.update(registers)
        self._parted.update(registers)

    def follow_all(self) -> None:
        for instruction in self.body:
            self._spares_taken = 0
            self.follow(instruction)
            may_end_block = not instruction.writes() or instruction.does(Effect.CALL)
            if may_end_block and self.is_waiting and not touches_memory(instruction):
                self.before[instruction].append(self.runner(instruction))

    def follow(self, i: Instruction) -> None:
        if touches_memory(i):
            self.access(i)
        elif self.tracked.isdisjoint(i.writes()):
            return
        elif i.does(Effect.SELECT):
            self._select(i)
        elif i.does(Effect.SHUFFLE):
            self.shuffle(i)
        elif i.does(Effect.TALLY):
            self._tally(i)
        elif i.does(Effect.MATRIX_MOVE):
            self._move_matrix(i)
        elif i.does(Effect.MATRIX_PRODUCT):
            self.multiply(i, Operands(i))
        else:
            self._compute(i)

    # Slots

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def spare(self) -> int:
        """A slot that is free until the next instruction."""
        if self._spares_taken == len(self._spare):
            self._spare.append(self.new_slot())
        self._spares_taken += 1
        return self._spare[self._spares_taken - 1]

    def slot(self, byte: Byte | None) -> int:
        if byte is None or byte[0] not in self.tracked:
            return 0
        register, index = byte
        if register not in self._slots:
            count = size_of(register) if register in self._parted else 1
            self._slots[register] = [self.new_slot() for _ in range(count)]
        slots = self._slots[register]
        return slots[index % len(slots)]

    def slots_of(self, *operands: Operand) -> list[int]:
        registers = registers_in(Group(operands))
        slots = (
            self.slot((r, i)) for r in registers if r in self.tracked for i in range(size_of(r))
        )
        return list(dict.fromkeys(slots))

    # Steps

    def step(
        self, move: int, to: int, source: int, mask: int = BLOCK_LANES, table: int = 0
    ) -> None:
        self._steps.append((move, to, source, mask, table))

    def join(self, to: int, sources: Iterable[int], mask: int = BLOCK_LANES) -> int:
        """Set a slot to the largest mark among some others."""
        others = [source for source in dict.fromkeys(sources) if source]
        if to in others:
            others.remove(to)
        else:
            self.step(Move.SET, to, others.pop() if others else 0, mask)
        for source in others:
            self.step(Move.JOIN, to, source, mask)
        return to

    def joined(self, sources: Iterable[int]) -> int:
        others = [source for source in dict.fromkeys(sources) if source] or [0]
        return others[0] if len(others) == 1 else self.join(self.spare(), others)

    def crossed(self, move: Move, source: int, table: int, mask: int = BLOCK_LANES) -> int:
        """A spare slot with the marks of other lanes."""
        if not source:
            return 0
        to = self.join(self.spare(), [], ALL_LANES)
        self.step(move, to, source, mask, table)
        return to

    def give(self, i: Instruction, flow: dict[Byte, list[int]], mask: int | None = None) -> None:
        """Give the bytes of an instruction's results their marks, all at the same moment."""
        mask = self.guard_mask(i) if mask is None else mask
        wanted: dict[int, set[int]] = {}
        for byte, sources in flow.items():
            if to := self.slot(byte):
                wanted.setdefault(to, set()).update(sources)
        if len(wanted) > 1:
            overwritten = {s for sources in wanted.values() for s in sources if s in wanted}
            kept = {slot: self.join(self.spare(), [slot]) for slot in sorted(overwritten)}
            wanted = {to: {kept.get(s, s) for s in sources} for to, sources in wanted.items()}
        done: dict[frozenset[int], int] = {}
        for to, marks in wanted.items():
            same = done.setdefault(frozenset(marks), to)
            self.join(to, sorted(marks) if same == to else [same], mask)
            for decider in self.slots_of(i.guard) if i.guard else ():
                self.step(Move.JOIN, to, decider)

    def give_all(self, i: Instruction, sources: list[int]) -> None:
        self.give(i, {(r, byte): sources for r in i.writes() for byte in range(size_of(r))})

    @property
    def is_waiting(self) -> bool:
        return self._waiting < len(self._steps)

    def take_waiting(self) -> int:
        """Close the steps that are waiting. Whoever gets their number must have them run."""
        if not self.is_waiting:
            return 0
        self.step(Move.END, 0, 0)
        first, self._waiting = self._waiting, len(self._steps)
        return first

    # Probes

    def state(self, op: Operation) -> Record:
        return Record(State, op.context.worker[self.engine.field])

    def call(self, op: Operation, function: str, steps: int, *arguments: Value | int) -> None:
        call(op, f"{self.engine.name}_{function}", op.mask, steps, *arguments)

    def runner(self, at: Instruction) -> Instruction:
        """A probe that runs the waiting steps."""
        steps = self.take_waiting()

        def emit(op: Operation) -> None:
            with op.code.when(self.state(op)["marked"].ne(0), rarely=True):
                self.call(op, "run", steps)

        return probe(at, emit, reads=())

    def mask(self, i: Instruction, lanes: Callable[[Operation], Value] | None = None) -> int:
        """A mask that will hold those of some lanes that run an instruction."""
        number, self.mask_count = self.mask_count, self.mask_count + 1

        def emit(op: Operation) -> None:
            running = lanes_running(op, i)
            self.note_mask(op, number, running & lanes(op) if lanes else running)

        self.before[i].append(probe(i, emit))
        return number

    def note_mask(self, op: Operation, number: int, lanes: Value) -> None:
        self.state(op)["masks"].offset(4 * number).store(lanes)

    def guard_mask(self, i: Instruction) -> int:
        return self.mask(i) if i.guard else BLOCK_LANES

    def table(self, lanes: tuple[int, ...] | None = None) -> int:
        """A table of lanes. One that is not given is for a probe to fill."""
        if lanes is not None:
            return self.tables_from((lanes,))
        self._tables.append([0] * LANES)
        return len(self._tables) - 1

    def tables_from(self, tables: tuple[tuple[int, ...], ...]) -> int:
        """The number of the first. The others follow it."""
        if tables not in self._fixed_tables:
            self._fixed_tables[tables] = len(self._tables)
            self._tables += tables
        return self._fixed_tables[tables]

    def note_table(self, op: Operation, number: int, lanes: Value) -> None:
        self.state(op)["tables"].offset(2 * LANES * number).store(lanes.freeze().resize(16))

    # Instructions

    def _compute(self, i: Instruction) -> None:
        settlers = self._settlers(i)
        if flow := self._flows.get(i):
            self.give(i, {to: [self.slot(b) for b in sources] for to, sources in flow.items()})
        else:
            self.give_all(i, self.slots_of(*i.reads()))
        for lanes, marks in settlers:
            for slot in self.slots_of(*i.writes()):
                self.step(Move.MEET, slot, marks, lanes)

    def _settlers(self, i: Instruction) -> list[tuple[int, int]]:
        """`false && x` owes nothing to x. For each operand: where it settles, and its marks."""
        value = absorbing_value(i)
        if value is None or len(i.sources) != 2:
            return []

        def settler(operand: Operand) -> tuple[int, int]:
            def lanes(op: Operation) -> Value:
                return op.read(operand, TYPE_BITS[i.types[0]]).eq(value).ballot()

            return self.mask(i, lanes), self.join(self.spare(), self.slots_of(operand))

        pairs = (i.sources, i.sources[::-1])
        return [settler(a) for a, b in pairs if isinstance(a, Register) and self.slots_of(b)]

    def multiply(self, i: Instruction, operands: Operands) -> None:
        self.give(i, {b: terms for d, terms in self.terms(i, operands) for b in d.bytes if b})

    def terms(self, i: Instruction, operands: Operands) -> list[tuple[Element, list[int]]]:
        """For each element of a product, slots with the marks of its row, its column and its c."""
        columns, adds = operands.product.shape.n, BLOCK_LANES
        if operands.is_asynchronous:
            adds, steps = self.mask(i, operands.lanes_that_add_c), self.take_waiting()
            arguments = "open_product", steps, columns, operands.transposes
            self.before[i].append(probe(i, lambda op: self.call(op, *arguments), reads=()))
        else:
            for slot in range(-(-(columns + operands.product.shape.m) // LANES)):
                self.join(_STAGED + slot, [], ALL_LANES)
        for role in "ab":
            for held, row, column in operands.elements(role):
                table = self.table(row if role == "a" else column)
                for slot in dict.fromkeys(filter(None, map(self.slot, held))):
                    self.step(Move.SCATTER, _STAGED, slot, table=table)
        line = cache(lambda places: self.crossed(Move.GATHER, _STAGED, self.table(places)))

        def added(c: Element) -> int:
            own = self.joined(map(self.slot, c.bytes))
            return (
                own if adds == BLOCK_LANES else self.join(self.join(self.spare(), []), [own], adds)
            )

        return [(d, [line(d.row), line(d.column), added(c)]) for d, c in operands.sums()]

    def _select(self, i: Instruction) -> None:
        first, second, predicate = i.sources
        chose_first = self.mask(i, lambda op: op.predicate(predicate).ballot())
        size, flow = TYPE_BITS[i.types[0]] // 8, {}
        mixed: dict[tuple[int, int], int] = {}
        for to, a, b in zip(
            *(bytes_of(x, size) for x in (i.operands[0], first, second)), strict=True
        ):
            pair = self.slot(a), self.slot(b)
            if pair not in mixed:
                mixed[pair] = self.join(self.spare(), [pair[1]])
                self.step(Move.SET, mixed[pair], pair[0], chose_first)
            if to:
                flow[to] = [mixed[pair], *self.slots_of(predicate)]
        self.give(i, flow)

    def shuffle(self, i: Instruction, if_absent: Callable[[int], int] | None = None) -> None:
        """`if_absent` gets a mask of the lanes whose source is not running, and gives a slot."""
        value, *controls = i.sources
        result = next(iter(i.writes()))
        table, absent = self.table(), self.mask_count
        self.mask_count += 1
        lane = Register("%lane number", "b32")
        twin = replace(i, operands=(lane, lane, *controls))

        def emit(op: Operation) -> None:
            # A lane that is not running gives 0.
            source = replay(op, twin, {lane: op.code.lane_ids() + LANES})[lane]
            self.note_table(op, table, source % LANES)
            if if_absent:
                lanes = source.eq(0).ballot() & lanes_running(op, i)
                self.note_mask(op, absent, lanes)
                self.state(op)["marked"] |= lanes

        self.before[i].append(probe(i, emit))
        others = [*self.slots_of(*controls), *([if_absent(absent)] if if_absent else [])]
        slots = [self.slot(byte) for byte in bytes_of(value, 4)]
        moved = {slot: self.crossed(Move.GATHER, slot, table) for slot in dict.fromkeys(slots)}
        flow = {(r, 0): self.slots_of(*controls) for r in i.writes()}
        self.give(i, flow | {(result, n): [moved[slot], *others] for n, slot in enumerate(slots)})

    def _tally(self, i: Instruction) -> None:
        """Each group of lanes pools its marks in its first lane."""
        table, mask = self.table(), self.guard_mask(i)

        def emit(op: Operation) -> None:
            self.note_table(op, table, op.read(i.sources[-1], 32).count_zeros(leading=False))

        self.before[i].append(probe(i, emit))
        pooled = self.crossed(Move.SCATTER, self.joined(self.slots_of(*i.sources)), table, mask)
        self.give_all(i, [self.crossed(Move.GATHER, pooled, table)])

    def access(self, i: Instruction) -> None:
        if i.does(Effect.MATRIX_MOVE):
            self._move_matrix(i)
        elif i.does(Effect.ATOMIC):
            self.atomic(i)
        elif i.does(Effect.STORE):
            data, size = i.operands[1], TYPE_BITS[i.types[0]] // 8
            items = data.items if isinstance(data, Group) and vector_length(i) > 1 else (data,)
            self.put(i, [marks for item in items for marks in self.stored(i, item, size)])
        else:
            staged = [[slot] for slot in self.fetch(i)]
            self.give(i, extended(i.operands[0], staged, i.types[0].startswith("s")))

    def atomic(self, i: Instruction) -> None:
        raise NotImplementedError

    def site(self, i: Instruction) -> int:
        """What the engine calls a load."""
        return 0

    def stored(self, i: Instruction, item: Operand, size: int) -> list[list[int]]:
        return [[self.slot(byte)] for byte in bytes_of(item, size)]

    def stored_with(self, i: Instruction) -> list[int]:
        """Slots whose marks go to memory with whatever an instruction stores."""
        return []

    def _addresses(self, op: Operation, i: Instruction) -> Value:
        return in_memory(op, access.locate(op, address_in(i), i.space))

    def fetch(self, i: Instruction) -> list[int]:
        """The slots that will hold the marks of each byte that a plain access reads."""
        steps, size, site = self.take_waiting(), size_moved(i), self.site(i)

        def emit(op: Operation) -> None:
            lanes, addresses = lanes_running(op, i), self._addresses(op, i)
            self.call(op, "fetch", steps, lanes, addresses, size, _STAGED, site)

        self.before[i].append(probe(i, emit))
        return list(range(_STAGED, _STAGED + size))

    def put(
        self, i: Instruction, marks: list[list[int]], merges: bool = False, afterwards: bool = False
    ) -> None:
        """`afterwards` is for an atomic whose marks are known only once it has run."""
        self._stage(i, marks)
        steps = self.take_waiting()

        def emit(op: Operation) -> None:
            lanes, addresses = lanes_running(op, i), self._addresses(op, i)
            null = op.code.constant(POINTER, 0)
            self.call(op, "put", steps, lanes, addresses, len(marks), null, merges)

        (self.after if afterwards else self.before)[i].append(probe(i, emit))

    def _stage(self, i: Instruction, marks: list[list[int]]) -> None:
        extra = self.stored_with(i)
        for index, sources in enumerate(marks):
            self.join(_STAGED + index, [*sources, *extra])

    def _move_matrix(self, i: Instruction) -> None:
        """Its handler knows the layout. It is run on the places in the stage, and so tells us."""
        given: dict[Register, int] = {}
        twin = i
        if not i.does(Effect.LOAD):
            data = i.operands[1]
            registers = data.items if isinstance(data, Group) else (data,)
            size = max(map(size_of, registers_in(data)), default=4)
            self._stage(i, [[self.slot(b)] for b in bytes_of(data, size * len(registers))])
            given = {
                Register(f"%staged{n}", f"b{8 * size}"): n * size for n in range(len(registers))
            }
            places = Group(tuple(given)) if isinstance(data, Group) else next(iter(given))
            twin = replace(i, operands=(i.operands[0], places, *i.operands[2:]))
        steps = self.take_waiting() if touches_memory(i) else 0
        tables = {(r, byte): self.table() for r in i.writes() for byte in range(0, size_of(r), 2)}
        self.before[i].append(probe(i, self._matrix_probe(twin, given, steps, tables)))
        self.give(
            i,
            {
                (register, byte + half): [self.crossed(Move.GATHER, _STAGED + half, table)]
                for (register, byte), table in tables.items()
                for half in (0, 1)
            },
        )

    def _matrix_probe(
        self, twin: Instruction, given: dict[Register, int], steps: int, tables: dict[Byte, int]
    ) -> Emit:
        site = self.site(twin)

        def emit(op: Operation) -> None:
            code, waiting, filled = op.code, [steps], [0]

            def places(first: int, size: int, bits: int) -> Value:
                """For each lane, where in the stage each two of its bytes are."""
                pairs = range(first, first + size, 2)
                numbers = [byte * LANES + lane for lane in range(LANES) for byte in pairs]
                return code.vector(I16, numbers).bitcast(
                    integer(bits).vector(8 * size * LANES // bits)
                )

            def load(
                _: Operation, place: access.Place, bits: int, count: int, mask: Value
            ) -> Value:
                size, first = bits * count // 8, filled[0]
                filled[0] += size
                addresses, due = in_memory(op, place), waiting.pop() if waiting else 0
                self.call(op, "fetch", due, mask, addresses, size, _STAGED + first, site)
                return places(first, size, bits)

            def store(_: Operation, place: access.Place, data: Value, mask: Value) -> None:
                size, pairs = data.bits * data.type.lanes // (8 * LANES), op.context.data_buffer
                pairs.store(data)
                addresses, due = in_memory(op, place), waiting.pop() if waiting else 0
                self.call(op, "put", due, mask, addresses, size, pairs, False)

            values = {r: places(first, size_of(r), r.bits) for r, first in given.items()}
            results = replay(op, twin, values, Detour(load, store))
            for (register, byte), table in tables.items():
                self.note_table(op, table, results[register] >> 8 * byte)

        return emit
