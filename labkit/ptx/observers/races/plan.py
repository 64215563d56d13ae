"""Put a probe at each of a kernel's accesses, and wherever its threads synchronise."""

from functools import partial

from labkit.ptx.codegen import access
from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.llvm.values import I32, LANES, POINTER, Value, integer
from labkit.ptx.observers.probes import (
    Detour,
    Plan,
    address_in,
    call,
    in_memory,
    lanes_running,
    probe,
    replay,
)
from labkit.ptx.observers.races.cells import define_cells
from labkit.ptx.observers.races.gates import gates_in
from labkit.ptx.observers.races.idle import IdleReaders, Uses
from labkit.ptx.observers.races.layout import Covers, Role
from labkit.ptx.observers.races.order import PREFIX, define_order
from labkit.ptx.observers.races.reach import ANYWHERE, Origins, Reach
from labkit.ptx.observers.races.roles import is_narrow, roles_in
from labkit.ptx.passes.accumulators import IS_EARLY, early_reads
from labkit.ptx.passes.branches import names_its_lanes
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.meanings import size_moved
from labkit.ptx.syntax.tree import Immediate, Instruction, Negated, Operand, Register

_MBARRIER_BYTES = 8


def _call(op: Operation, function: str, *arguments: Value | int) -> None:
    call(op, PREFIX + function, *arguments)


class RacePlan(Plan):
    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        self.sites: list[Instruction] = []
        self.reaches: set[Reach] = set()  # complete once the kernel is lowered
        self.roles, self._origins = roles_in(self.body), Origins(routine)
        self._idle, self._users_noted = IdleReaders(self.body), set[Uses]()
        self._gates = gates_in(self.body)
        self._numbers: dict[object, int] = {}
        # What nobody acquires need not be released.
        self.has_signals = any(Role.ACQUIRES in role for role in self.roles.values())
        self._has_mbarriers = any(i.does(Effect.MBARRIER) for i in self.body)
        self._met: Operand | None = None  # the mask of a meeting since which nothing has happened
        self.start.append(probe(self.heading, lambda op: _call(op, "begin"), reads=()))
        for i in self.body:
            self._follow(i)
        for i, read in early_reads(self.body).items():
            self._early_read(i, read.product)

    @staticmethod
    def define(unit: Unit) -> None:
        define_order(unit)
        define_cells(unit)

    def site(self, i: Instruction) -> int:
        """The copies of an instruction in an unrolled loop share one."""
        key = i.location or i.line, self.roles.get(i), i.effects
        number = self._numbers.setdefault(key, len(self.sites))
        if number == len(self.sites):
            self.sites.append(i)
        return number

    def _follow(self, i: Instruction) -> None:
        if i.does(Effect.COLLECTIVE):
            self._meet(i)
        elif not i.writes() or i in self.roles or self._met in i.writes():
            self._met = None
        if i.does(Effect.FENCE, Effect.RELEASE) and (self.has_signals or self._has_mbarriers):
            self._fence(i)
        if i.does(Effect.BARRIER):
            self._barrier(i)
        elif i.does(Effect.TRANSFER):
            self.reaches.add(Reach(ANYWHERE, i.space, 4, True))
        elif i.does(Effect.MBARRIER):
            self._mbarrier(i)
        elif i in self.roles and i.does(Effect.STORE, Effect.MATRIX_MOVE):
            self.before[i].append(probe(i, partial(self._replay, i)))
        elif i in self.roles:
            self._read(i)
        self.on_malloc(i, lambda op, *tables: _call(op, "allocated", op.mask, *tables))

    def _check(
        self,
        op: Operation,
        i: Instruction,
        role: Role,
        place: access.Place,
        lanes: Value,
        size: int,
        data: Value | None = None,
    ) -> None:
        origins = self._origins.of(address_in(i))
        self.reaches.add(Reach(origins, i.space, size, Role.WRITES in role))
        stored = op.code.constant(POINTER, 0)
        if data is not None:
            stored = op.context.scratch(size * LANES)
            stored.store(data.freeze())
        _call(op, "access", lanes, in_memory(op, place), size, self.site(i), int(role), stored)

    def _replay(self, i: Instruction, op: Operation) -> None:
        """Its handler knows the addresses and the data."""

        def load(_: Operation, place: access.Place, bits: int, count: int, mask: Value) -> Value:
            self._check(op, i, self.roles[i], place, mask, bits * count // 8)
            return op.code.constant(integer(bits).vector(count * LANES), 0)

        def store(_: Operation, place: access.Place, data: Value, mask: Value) -> None:
            size = data.bits * data.type.lanes // (8 * LANES)
            self._check(op, i, self.roles[i], place, mask, size, data)

        replay(op, i, detour=Detour(load, store))

    def _read(self, i: Instruction) -> None:
        """A load or an atomic. A plain load counts only in the lanes that use its value."""
        role = self.roles[i]
        uses, gate = (
            (self._idle.uses(i), self._gates.get(i)) if role == Role.READS else (None, None)
        )
        if uses and uses not in self._users_noted:
            self._users_noted.add(uses)

            def note_users(op: Operation) -> None:
                op.context.reserve(uses, 4).store(self._idle.users(op, uses))

            self.start.append(probe(self.heading, note_users, reads=()))

        def emit(op: Operation) -> None:
            lanes = lanes_running(op, i)
            if uses:
                lanes &= op.context.reserve(uses, 4).load(I32)
            if gate and gate.side is not None:
                lanes &= op.predicate(gate.at.sources[2]).ballot() ^ -gate.side
            place = access.locate(op, address_in(i), i.space)
            self._check(op, i, role, place, lanes, size_moved(i))

        at = gate.at if gate else i
        self.before[at].append(probe(i, emit, [*i.reads(), *at.reads()]))

    def _meet(self, i: Instruction) -> None:
        """A shuffle is no memory barrier. But the reads that came before it have their values."""
        members = i.operands[-1] if names_its_lanes(i) else Immediate(-1)
        members = self.literals.get(members) or members
        orders = i.does(Effect.WARP_BARRIER) or i in self.roles
        covers = Covers.LANES if orders else Covers.READS

        def emit(op: Operation) -> None:
            masks = op.context.scratch(4 * LANES)
            masks.store(op.read(members, 32).freeze())
            _call(op, "meet", lanes_running(op, i), masks, covers)

        meeting = probe(i, emit, [r for r in i.reads() if r == members or r.type == "pred"])
        if i.does(Effect.WAIT):
            self.after[i].append(meeting)
        elif orders or members != self._met:
            self.before[i].append(meeting)
        if i in self.roles:  # the whole warp makes this access
            self.after[i].append(probe(i, emit, meeting.reads()))
        self._met = None if i.guard else members

    def _fence(self, i: Instruction) -> None:
        is_mbarrier = i.does(Effect.MBARRIER)
        is_wide = not is_narrow(i) and not is_mbarrier

        def emit(op: Operation) -> None:
            lanes, together = lanes_running(op, i), op.code.constant(I32, 0)
            if is_mbarrier:
                addresses = access.locate(op, address_in(i), i.space).spread().freeze()
                others = addresses.ne(addresses.lane(op.first_lane(lanes))).ballot()
                together = (others & lanes).eq(0).resize(32)
            _call(op, "fence", lanes, is_wide, together)

        self.before[i].append(probe(i, emit))

    def _barrier(self, i: Instruction) -> None:
        number, *rest = i.operands
        is_whole = all(_is_predicate(operand) for operand in rest)

        def step(function: str, *arguments: int) -> Instruction:
            def emit(op: Operation) -> None:
                lanes = lanes_running(op, i)
                barrier = op.read(number, 32).freeze().lane(op.first_lane(lanes))
                _call(op, function, lanes, barrier, is_whole, *arguments)

            return probe(i, emit)

        self.before[i].append(step("arrive", not i.does(Effect.PASS)))
        if not i.does(Effect.PASS):
            self.after[i].append(step("depart"))

    def _mbarrier(self, i: Instruction) -> None:
        # An mbarrier that is used after it was invalidated faults by itself.
        if i.does(Effect.RESET) and len(i.operands) == 1:
            return
        role = Role.WRITES if i.does(Effect.RESET) else Role.WRITES | Role.STRONG
        if i.does(Effect.WAIT):
            role = Role.STRONG | Role.ACQUIRES | Role.TESTS

        def emit(op: Operation) -> None:
            lanes, place = lanes_running(op, i), access.locate(op, address_in(i), i.space)
            if i.does(Effect.WAIT):
                lanes &= op.predicate(i.operands[0]).ballot()
            self._check(op, i, role, place, lanes, _MBARRIER_BYTES)

        if i.does(Effect.WAIT):
            self.after[i].append(probe(i, emit, [*i.reads(), *i.writes()]))
        else:
            self.before[i].append(probe(i, emit))

    def _early_read(self, i: Instruction, product: Instruction) -> None:
        """A path may be one that no warp takes. So see whether the result is still in flight."""

        def emit(op: Operation) -> None:
            lanes = lanes_running(op, i) & op.predicate(IS_EARLY).ballot()
            with op.code.when(lanes.ne(0), rarely=True):
                _call(op, "too_early", self.site(product), self.site(i))

        self.before[i].append(probe(i, emit, [*i.reads(), IS_EARLY]))


def _is_predicate(operand: Operand) -> bool:
    return isinstance(operand, Negated) or (isinstance(operand, Register) and operand.bits == 1)
