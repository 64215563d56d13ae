"""Where in a kernel unset values may start, and where they do harm."""

from enum import Enum, auto

from labkit.ptx.codegen.operation import Operation
from labkit.ptx.isa.effects import Effect
from labkit.ptx.llvm.builder import Unit
from labkit.ptx.observers.marks.engine import ALL_LANES, BLOCK_LANES
from labkit.ptx.observers.marks.flow import Flow
from labkit.ptx.observers.probes import probe, touches_memory
from labkit.ptx.observers.uninitialised.origins import ORIGINATE, USE, UnsetEngine
from labkit.ptx.passes.link import Routine
from labkit.ptx.passes.meanings import clears_bits, overwrites
from labkit.ptx.syntax.tree import Address, Instruction, Register

_REACH_MEMORY = (Effect.LOAD, Effect.STORE, Effect.ATOMIC, Effect.TRANSFER)
_DECIDE = (Effect.JUMP, Effect.RETURN, Effect.EXIT, Effect.TRAP, *_REACH_MEMORY)


class Role(Enum):
    LOAD = auto()
    SHUFFLE = auto()
    VARIABLE = auto()
    ADDRESS = auto()
    BRANCH = auto()


class UnsetValues(Flow):
    engine = UnsetEngine

    def __init__(self, routine: Routine) -> None:
        super().__init__(routine)
        self.sites: list[tuple[Instruction, Role]] = []
        self._numbers: dict[object, int] = {}
        self.track(self._is_origin, self.unset)
        self.start.append(probe(self.heading, lambda op: self.call(op, "begin", 0), reads=()))
        self._mark_unset_registers()
        self.follow_all()

    @staticmethod
    def define(unit: Unit) -> None:
        UnsetEngine.define(unit)

    def _is_origin(self, i: Instruction) -> bool:
        return touches_memory(i) or i.does(Effect.SHUFFLE, Effect.ACCUMULATE)

    def site(self, i: Instruction, role: Role = Role.LOAD) -> int:
        """Origins are few, so the instructions of one line share a site."""
        number = self._numbers.setdefault((i.location or i.line, role), len(self.sites))
        if number == len(self.sites):
            self.sites.append((i, role))
        return number

    def _mark_unset_registers(self) -> None:
        if not self.unset:
            return
        readers: dict[Register, Instruction] = {}
        for i in self.body:
            for register in (*i.reads(), *(i.writes() if i.guard else ())):
                readers.setdefault(register, i)
        for register in self.unset:
            for slot in self.slots_of(register):
                self.step(ORIGINATE, slot, self.site(readers[register], Role.VARIABLE))

        def wake_engine(op: Operation) -> None:
            self.state(op)["marked"] = 1

        self.start.append(probe(self.heading, wake_engine, reads=()))

    def follow(self, i: Instruction) -> None:
        if i.guard and i.does(*_DECIDE):
            self._use(i, Role.BRANCH, self.slots_of(i.guard), BLOCK_LANES)
        addresses = [operand for operand in i.operands if isinstance(operand, Address)]
        if i.does(*_REACH_MEMORY) and (slots := self.slots_of(*addresses)):
            self._use(i, Role.ADDRESS, slots, self.guard_mask(i))
        super().follow(i)
        self.on_malloc(i, lambda op, *tables: self.call(op, "allocated", 0, op.mask, *tables))

    def _use(self, i: Instruction, role: Role, slots: list[int], mask: int) -> None:
        for slot in slots:
            self.step(USE, self.site(i, role), slot, mask)

    def shuffle(self, i: Instruction, _: object = None) -> None:
        def originate(absent: int) -> int:
            slot = self.join(self.spare(), [], ALL_LANES)
            self.step(ORIGINATE, slot, self.site(i, Role.SHUFFLE), absent)
            return slot

        super().shuffle(i, originate)

    def atomic(self, i: Instruction) -> None:
        old, merges = self.fetch(i), not (overwrites(i) or clears_bits(i))
        new = self.join(self.spare(), [*self.slots_of(*i.sources[1:]), *old * merges])
        self.give_all(i, old)
        self.put(i, [[new]] * len(old), merges)
