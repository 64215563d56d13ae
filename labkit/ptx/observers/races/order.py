"""The machine code that keeps happens-before, as a graph that only grows.

Each act of synchronisation adds a node, which covers what some threads have done so far, and all
that its two parents cover. A thread's head is the node for what is ordered before it. So passing
knowledge on takes constant time, where a vector clock would take time in the size of the grid.
The price is a search, but only for accesses that conflict with no whole barrier between them, and
only through the nodes that are newer than the earlier of the two.
"""

from functools import cached_property

from labkit.ptx.llvm.builder import Builder, Unit
from labkit.ptx.llvm.values import I32, I64, LANES, POINTER, VOID, Type, Value
from labkit.ptx.observers.races.layout import (
    FIELD,
    HASHED,
    MAX_NODES,
    Access,
    Book,
    Covers,
    Level,
    Node,
    Role,
    State,
)
from labkit.ptx.observers.shadows import entry
from labkit.ptx.runtime.layout import BARRIERS, Record, Worker

PREFIX = "labkit_races_"
_RESERVE = 2**12  # more nodes than any one call adds
_WHOLE_BLOCK = 2**11  # in place of a thread's number


class Order:
    """Emits one function. Each begins (worker, a thread), mostly a warp's first."""

    def __init__(self, code: Builder, thread: Value | None = None) -> None:
        self.code, self.worker = code, Record(Worker, code.arguments[0])
        self.thread = code.arguments[1] if thread is None else thread
        self.state = Record(State, self.worker[FIELD])
        self.book = Record(Book, self.state["book"])
        self.met = self.state["met"]
        self.nodes, self.block = self.book["nodes"], self.worker["block"].resize(32)

    @classmethod
    def function(cls, unit: Unit, name: str, *parameters: Type, result: Type = VOID) -> Builder:
        return unit.function(PREFIX + name, result, POINTER, I32, *parameters)

    @classmethod
    def probe(cls, unit: Unit, name: str, *parameters: Type) -> Builder:
        """A function for kernels to call, which does nothing once the graph is full."""
        code = cls.function(unit, name, *parameters)
        order = Order(code)
        with code.when(order.is_full(), rarely=True):
            code.leave()
        return code

    def is_full(self) -> Value:
        is_full = self.book["latest"] > MAX_NODES - _RESERVE
        self.book["is_full"] = is_full.resize(32)
        return is_full

    def call(self, result: Type, name: str, *arguments: Value | int) -> Value:
        values = (x if isinstance(x, Value) else self.number(x) for x in arguments)
        return self.code.call(result, PREFIX + name, self.worker.pointer, self.thread, *values)

    def number(self, number: int) -> Value:
        return self.code.constant(I32, number)

    def node(self, number: Value) -> Record:
        return entry(Node, self.nodes, number)

    def heads(self, level: Value | int, thread: Value) -> Value:
        """A pointer to one thread's head. The later lanes' follow it."""
        index = (thread // LANES * len(Level) + level) * LANES + thread % LANES
        return self.state.address("heads").offset(index * 4)

    def add(self, covers: Value | int, lanes: Value | int, parent: Value | int) -> Value:
        self.book["latest"] = number = self.book["latest"] + 1
        node = self.node(number)
        node["who"], node["lanes"] = self.thread & -LANES | covers, lanes
        node["block"], node["newer"] = self.block, parent
        return number

    def now(self) -> Value:
        """An access's block is that of the node whose number is its time."""
        with self.code.when(self.node(self.book["latest"])["block"].ne(self.block), rarely=True):
            self.add(Covers.NOTHING, 0, 0)
        return self.book["latest"]

    def join(self, one: Value, other: Value) -> Value:
        return self.call(I32, "join", one, other)

    def join_into(self, place: Value, node: Value) -> None:
        place.store(self.join(place.load(I32), node))

    def is_ordered(self, earlier: Access[Value]) -> Value:
        """Whether an access happens before what this thread does next."""
        return self.call(I32, "search", earlier.bits).ne(0)


def define_order(unit: Unit) -> None:
    _Graph(Order.function(unit, "join", I32, I32, result=I32)).define_join()
    _Graph(Order.function(unit, "gather", I32, I32, result=I32)).define_gather()
    _Search(Order.function(unit, "search", I64, result=I32)).define()
    _Graph(Order.probe(unit, "begin")).define_begin()
    _Graph(Order.probe(unit, "meet", I32, POINTER, I32)).define_meet()
    _Graph(Order.probe(unit, "fence", I32, I32, I32)).define_fence()
    _Graph(Order.probe(unit, "arrive", I32, I32, I32, I32)).define_arrive()
    _Graph(Order.probe(unit, "depart", I32, I32, I32)).define_depart()


class _Graph(Order):
    def define_join(self) -> None:
        code, (one, other) = self.code, self.code.arguments[2:]
        older, newer = one.min(other), one.max(other)
        node = self.node(newer)
        is_within = older.eq(0) | older.eq(newer) | older.eq(node["older"])
        with code.when(is_within | older.eq(node["newer"])):
            code.leave(newer)
        cached = self.book.address("joins").offset((older * 31 + newer) % HASHED * 4)
        known = self.node(cached.load(I32))
        with code.when(known["older"].ne(older) | known["newer"].ne(newer)):
            cached.store(self.add(Covers.NOTHING, 0, newer))
            self.node(cached.load(I32))["older"] = older
        code.leave(cached.load(I32))

    def define_gather(self) -> None:
        """The join of some lanes' heads."""
        code, (lanes, level) = self.code, self.code.arguments[2:]
        heads = self.heads(level, self.thread)
        total, left = code.variable(I32, 0), code.variable(I32, lanes)
        with code.loop() as leave_if:
            leave_if(left.get().eq(0))
            head = heads.offset(left.get().count_zeros(leading=False) * 4).load(I32)
            total.set(self.join(total.get(), head))
            left.set(left.get() & heads.load(I32.vector()).ne(head).ballot())
        code.leave(total.get())

    def _set_heads(self, level: Value | int, lanes: Value, node: Value) -> None:
        heads = self.heads(level, self.thread)
        heads.store(lanes.as_lanes().select(node.splat(), heads.load(I32.vector())))

    def define_begin(self) -> None:
        code, state, worker = self.code, self.state, self.worker
        with code.when(state["block"].ne(worker["block"])):
            state["block"] = worker["block"]
            heads = worker["warp_count"].resize(64) * (4 * LANES * len(Level))
            code.fill(
                state.address("gathered"), 0, heads + State.heads.offset - State.gathered.offset
            )
            state["began"] = state["met"] = self.add(Covers.NOTHING, 0, 0)
        code.leave()

    def define_meet(self) -> None:
        """Each lane meets those that its mask names."""
        code, (lanes, masks, covers) = self.code, self.code.arguments[2:]
        left = code.variable(I32, lanes)
        with code.loop() as leave_if:
            leave_if(left.get().eq(0))
            named = masks.offset(left.get().count_zeros(leading=False) * 4).load(I32)
            group = masks.load(I32.vector()).eq(named).ballot() & left.get()
            left.set(left.get() & ~group)
            for level in Level:
                node = self.call(I32, "gather", group, level)
                if level == Level.KNOWN:
                    node = self.add(covers, named | group, node)
                self._set_heads(level, group, node)
        code.leave()

    def define_fence(self) -> None:
        """Lanes that are `together` are about to release at one address, and so share a node."""
        code, (lanes, is_wide, together) = self.code, self.code.arguments[2:]
        left = code.variable(I32, lanes)
        with code.loop() as leave_if:
            leave_if(left.get().eq(0))
            group = together.ne(0).select(lanes, left.get() & -left.get())
            left.set(left.get() & ~group)
            node = self.add(Covers.LANES, group, self.call(I32, "gather", group, Level.KNOWN))
            self._set_heads(Level.FOR_BLOCK, group, node)
            self._set_heads(Level.FOR_GRID, is_wide.ne(0).select(group, 0), node)
        code.leave()

    def _levels(self, table: str, row: Value) -> list[Value]:
        first = self.state.address(table).offset(row * (4 * len(Level)))
        return [first.offset(4 * level) for level in Level]

    def _waiting(self, barrier: Value) -> Value:
        return self.state.address("waiting").offset(barrier * 4)

    def define_arrive(self) -> None:
        lanes, barrier, is_whole, stays = self.code.arguments[2:]
        barrier %= BARRIERS
        places = self._levels("gathered", barrier)
        for level, place in zip(Level, places, strict=True):
            self.join_into(place, self.call(I32, "gather", lanes, level))
        with self.code.when(is_whole.eq(0)):
            places[0].store(self.add(Covers.LANES, lanes, places[0].load(I32)))
        waiting = self._waiting(barrier)
        waiting.store(waiting.load(I32) | (stays & lanes.min(1)) << self.thread // LANES)
        self.code.leave()

    def define_depart(self) -> None:
        """The first warp to go on shares out what all have brought."""
        code, (lanes, barrier, is_whole) = self.code, self.code.arguments[2:]
        barrier %= BARRIERS
        waiting, warp = self._waiting(barrier), self.thread // LANES
        with code.when((waiting.load(I32) >> warp & 1).ne(0)):
            places = self._levels("gathered", barrier)
            with code.when(is_whole.ne(0)):
                self.state["met"] = node = self.add(Covers.BLOCK, 0, places[0].load(I32))
                places[0].store(node)
            with code.each_lane(waiting.load(I32)) as other:
                for to, place in zip(self._levels("received", other), places, strict=True):
                    to.store(place.load(I32))
            for place in (waiting, *places):
                place.store(self.number(0))
        for level, place in zip(Level, self._levels("received", warp), strict=True):
            self._set_heads(level, lanes, place.load(I32))
        code.leave()


class _Search(Order):
    """Emits search(worker, thread, access): whether the thread's head covers the access."""

    @cached_property
    def earlier(self) -> Access[Value]:
        return Access(self.code.arguments[2])

    def define(self) -> None:
        code, book, earlier = self.code, self.book, self.earlier
        self.time, self.owner = earlier.time.resize(32), earlier.thread.resize(32)
        self.owners_block = self.node(self.time)["block"]
        self.is_detached = earlier.role(Role.DETACHED).ne(0)
        with code.when(earlier.role(Role.IN_FLIGHT).ne(0)):
            code.leave(0)
        is_plain = self.owners_block.eq(self.block) & ~self.is_detached
        with code.when(is_plain & (self.owner.eq(self.thread) | (self.time < self.met))):
            code.leave(1)
        root = self.heads(Level.KNOWN, self.thread).load(I32)
        keys = (self.owner, self.owner & -LANES, self.number(_WHOLE_BLOCK))
        for number in (self.time, *(self._find(self.owners_block, key).load(I32) for key in keys)):
            with code.when(self.node(number)["reached_from"].eq(root) & root.ne(0)):
                self._leave_if_covered_by(number)

        book["searches"] = search = book["searches"] + 1
        stack, depth = book["stack"], code.variable(I32, 1)
        stack.store(root)
        with code.loop() as leave_if:
            leave_if(depth.get().eq(0))
            depth.set(depth.get() - 1)
            number = stack.offset(depth.get() * 4).load(I32)
            node = self.node(number)
            with code.when((number >= self.time) & node["search"].ne(search)):
                node["search"] = search
                self._remember(number, root)
                self._leave_if_covered_by(number)
                for parent in ("older", "newer"):
                    stack.offset(depth.get() * 4).store(node[parent])
                    depth.set(depth.get() + 1)
        code.leave(0)

    def _find(self, block: Value, key: Value) -> Value:
        return self.book.address("finds").offset((block * 1031 + key) % HASHED * 4)

    def _remember(self, number: Value, root: Value) -> None:
        """The last block of a reduction asks about every other. One search answers them all."""
        node = self.node(number)
        node["reached_from"] = root
        first = (node["who"] & -LANES) + node["lanes"].count_zeros(leading=False)
        covers = node["who"] % LANES
        with self.code.when(covers.ne(Covers.NOTHING)):
            place = self._find(node["block"], covers.eq(Covers.BLOCK).select(_WHOLE_BLOCK, first))
            held = place.load(I32)
            place.store(self.node(held)["reached_from"].eq(root).select(held.max(number), number))

    def _leave_if_covered_by(self, number: Value) -> None:
        node, owner = self.node(number), self.owner
        covers = node["who"] % LANES
        is_named = (node["who"] ^ owner < LANES) & (node["lanes"] >> owner % LANES & 1).ne(0)
        is_named &= covers.ne(Covers.READS) | self.earlier.role(Role.WRITES).eq(0)
        is_covered = (is_named | covers.eq(Covers.BLOCK)) & node["block"].eq(self.owners_block)
        is_covered = self.is_detached.select(
            number.eq(self.time), is_covered & (number > self.time)
        )
        with self.code.when(is_covered):
            self.code.leave(1)
