"""Which of a kernel's accesses are meant to meet others, as flags and tickets are.

`volatile` does not tell: it marks a flag, and also the data of lanes that rely on lockstep. What a
thread does with the value does.
"""

from collections import defaultdict
from collections.abc import Iterable

from labkit.ptx.isa.effects import Effect
from labkit.ptx.observers.probes import address_in, touches_memory
from labkit.ptx.observers.races.layout import Role
from labkit.ptx.passes import meanings
from labkit.ptx.passes.fusion import literal_registers
from labkit.ptx.passes.waiting import SPIN
from labkit.ptx.syntax.tree import Group, Immediate, Instruction, Operand, Register, registers_in

_OBSERVES = Role.STRONG | Role.ACQUIRES | Role.TESTS


def is_narrow(instruction: Instruction) -> bool:
    return instruction.scope in ("cta", "cluster")


def roles_in(body: list[Instruction]) -> dict[Instruction, Role]:
    """Of each access to shared or global memory."""
    accesses = [i for i in body if touches_memory(i) and i.space != "local"]
    reads = _Reads(body, accesses)
    roles = {i: reads.role(i) for i in accesses if not i.does(Effect.STORE)}
    has_flags = any(Role.STRONG in role for role in roles.values())
    literals, is_after_fence = literal_registers(body), False
    for i in body:
        if i.does(Effect.STORE) and i.space != "local":
            is_constant = isinstance(literals.get(i.operands[1]) or i.operands[1], Immediate)
            raises_flag = has_flags and (
                meanings.is_uncached(i) or (is_after_fence and is_constant)
            )
            is_strong = raises_flag or meanings.is_atomic_access(i)
            roles[i] = Role.WRITES | Role.STRONG if is_strong else Role.WRITES
        is_after_fence = i.does(Effect.FENCE) or (is_after_fence and not touches_memory(i))
    return {i: role | Role.NARROW if is_narrow(i) else role for i, role in roles.items()}


class _Reads:
    def __init__(self, body: list[Instruction], accesses: list[Instruction]) -> None:
        self._writers: dict[Register, list[Instruction]] = defaultdict(list)
        for i in body:
            for register in i.writes():
                self._writers[register].append(i)
        spins = {i for i in body if i.name == SPIN}
        self._used = {register for i in body if i not in spins for register in i.reads()}
        comparisons = [i for i in body if meanings.compares(i)]
        self._compared = self._feeding(x for i in comparisons for x in i.sources)
        on_integers = [x for i in comparisons if not i.does(Effect.ARITHMETIC) for x in i.sources]
        self._tested = self._feeding(on_integers)
        shared = [i for i in accesses if i.space == "shared"]
        if any(self._reaches(i, self._tested) for i in shared):  # one thread may look for all
            self._tested.update(r for i in shared if i.does(Effect.STORE) for r in i.reads())

        spun = {register for i in spins for register in i.reads()}
        polls = [i for i in accesses if self._reaches(i, spun & self._compared)]
        self._polls = set(polls)
        # The first look is often outside the loop.
        self._polled_addresses = set(map(address_in, polls))
        self._polled_lines = {i.location for i in polls if i.location}
        atomics = [i for i in accesses if i.does(Effect.ATOMIC)]
        self._expected = self._feeding(filter(None, map(meanings.expected_by, atomics)))
        self._before_bound: set[Instruction] = set()
        bounded = set()
        for i in reversed(accesses):
            if i.does(Effect.ATOMIC) and meanings.is_idempotent(i):
                bounded.add(address_in(i))
            elif address_in(i) in bounded:
                self._before_bound.add(i)

    def _feeding(self, operands: Iterable[Operand]) -> set[Register]:
        """The registers that some operands are computed from, short of going through memory."""
        found, pending = set(), list(registers_in(Group(tuple(operands))))
        while pending:
            if (register := pending.pop()) not in found:
                found.add(register)
                writers = self._writers[register]
                pending += [r for i in writers if not touches_memory(i) for r in i.reads()]
        return found

    @staticmethod
    def _reaches(access: Instruction, registers: set[Register]) -> bool:
        return not registers.isdisjoint(access.writes())

    def role(self, i: Instruction) -> Role:
        if i.does(Effect.ATOMIC):
            role = Role.WRITES | Role.STRONG
            if self._reaches(i, self._tested):
                return role | _OBSERVES
            # If the thread ignores the answer, it is luck who came before it.
            return role | Role.ACQUIRES if self._reaches(i, self._used) else role
        if meanings.is_atomic_access(i) or self._is_flag(i):
            return _OBSERVES
        # A guess for a compare-and-swap, a look at whether an atomicMax is worth making,
        # or another look at a flag.
        is_peek = i in self._before_bound and self._reaches(i, self._compared)
        is_peek |= meanings.is_uncached(i) and address_in(i) in self._polled_addresses
        return Role.STRONG if is_peek or self._reaches(i, self._expected) else Role.READS

    def _is_flag(self, i: Instruction) -> bool:
        if not meanings.is_uncached(i):
            return i in self._polls and not any(x.does(Effect.POLL) for x in self._polls)
        is_polled = address_in(i) in self._polled_addresses or i.location in self._polled_lines
        if is_polled and self._reaches(i, self._compared):
            return True
        return i.space != "shared" and self._reaches(i, self._tested)
