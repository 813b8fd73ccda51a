"""Products that skip the zeros of their left operand, for one that is about half zeros.

A row of the result is the sum of the rows of `b` at which that row of `a` is not zero. It takes a
load for each multiplication, which keeps pace only while those rows of `b` are in the first-level
cache. So `b` is copied there in blocks: a group of panels wide, and a few dozen rows deep.
"""

from ..graph import BATCH, Node
from .ir import I1, I64, PTR, VOID, Function, Index, Type, Value, Variable, type_of
from .layout import Geometry
from .products import copy_square

GROUP_VECTORS = 12
"""The most vectors in a group's row, each of which has a register."""
BLOCK_BYTES = 24 * 1024


class SkippingProduct:
    """Emits `a @ b` a group of panels at a time, into the task's scratch buffer."""

    def __init__(self, f: Function, node: Node, geometry: Geometry, capacity: int) -> None:
        self.f, self.geometry, self.capacity = f, geometry, capacity
        self.a, self.b = node.args
        self.vector = type_of(node.dtype, geometry.lanes)
        self.all_vectors = -(-node.shape[1] // geometry.lanes)
        groups = -(-self.all_vectors // GROUP_VECTORS)
        self.panels = -(-self.all_vectors // (groups * geometry.vectors))
        self.vectors = min(self.panels * geometry.vectors, self.all_vectors)

    def group(self, panel: Index) -> tuple[Index, Index]:
        """The first panel of `panel`'s group, and the vectors in one of that group's rows."""
        first = panel // self.panels * self.panels
        return first, self.f.min(self.all_vectors - first * self.geometry.vectors, self.vectors)

    def compute(self, panel: Index, low: Index, high: Index) -> None:
        """Compute rows `low` to `high` of a group, if `panel` is its first."""
        f, (first, vectors) = self.f, self.group(panel)
        depth = f.parameter("count", I64) if self.a.shape[1] == BATCH else self.a.shape[1]
        operands = [f.parameter(("read", node.source), PTR) for node in (self.a, self.b)]
        sizes = map(f.index, (first * self.geometry.panel, low, high, depth))
        arguments = f.parameter("scratch", PTR), *operands, *sizes
        for width in {self.vectors, self.all_vectors % self.vectors} - {0}:
            starts = f.index(panel).equals(f.index(first)) & (f.index(low) < high)
            with f.when(starts & f.index(vectors).equals(width)):
                f.call(VOID, self._kernel(width), *arguments)

    def result(self, row: Index, panel: Index, vectors: int) -> list[Value]:
        place = row * self.vectors + panel % self.panels * self.geometry.vectors
        line = self.f.parameter("scratch", PTR).offset(str(self.vector), place)
        return [line.offset(str(self.vector), v).load(self.vector) for v in range(vectors)]

    def _kernel(self, vectors: int) -> str:
        f, (element, lanes) = Function(self.f.module), self.vector
        out, a, b = (f.parameter(name, PTR) for name in ("out", "a", "b"))
        column, low, high, depth = (f.parameter(number, I64) for number in range(4))
        deep = min(64, BLOCK_BYTES // (vectors * self.vector.bits // 8 * lanes) // lanes * lanes)
        left, right = f.alloca(self.vector, deep), f.alloca(self.vector, deep * vectors)
        masks = f.alloca(I64, lanes)
        width, shape = vectors * lanes, (self.geometry, self.capacity)
        with f.loop(0, depth, deep) as start:
            count = f.index(f.min(depth - start, deep))
            with f.loop(0, width, lanes) as j, f.loop(0, count, lanes) as k:
                target = right.offset(element, k * width + j)
                copy_square(self.b, b, start + k, column + j, target, width, *shape)
            with f.loop(low, high, lanes) as first:
                with f.loop(0, count, lanes) as k:
                    copy_square(self.a, a, first, start + k, left.offset(element, k), deep, *shape)
                with f.loop(0, lanes) as i:
                    nonzero = left.offset(element, i * deep).load(Type(element, deep)).differs(0)
                    masks.offset("i64", i).store(_bits(nonzero, count))
                with f.loop(first, f.min(first + lanes, high)) as row:
                    factors = left.offset(element, (row - first) * deep)
                    line = out.offset(str(self.vector), row * self.vectors)
                    self._add_rows(
                        line,
                        f.index(start) > 0,
                        factors,
                        masks.offset("i64", row - first).load(I64),
                        right,
                        vectors,
                    )
        return f.module.define(f)

    def _add_rows(
        self, line: Value, begun: Value, factors: Value, bits: Value, rows: Value, vectors: int
    ) -> None:
        """For each set bit, add that factor times that row to `line`, or to zero unless `begun`."""
        f, vector = line.f, self.vector
        places = [line.offset(str(vector), v) for v in range(vectors)]
        sums = [Variable(f.const(0, vector)) for _ in places]
        with f.when(begun):
            for total, place in zip(sums, places, strict=True):
                total.set(place.load(vector))
        left, again = Variable(bits), f.fresh("b")
        f.label(again)
        with f.when((bits := left.get()).differs(0)):
            k = f.intrinsic("cttz", bits, f.const(1, I1))
            factor = (
                factors.offset(vector.element, k).load(Type(vector.element)).splat(vector.lanes)
            )
            row = rows.offset(str(vector), k * vectors)
            for v, total in enumerate(sums):
                total.set(factor * row.offset(str(vector), v).load(vector) + total.get())
            left.set(bits & (bits - 1))
            f.jump(again)
        for total, place in zip(sums, places, strict=True):
            place.store(total.get())


def _bits(flags: Value, count: Value) -> Value:
    """The first `count` of a vector of up to 64 flags, as the bits of a word."""
    f, size = flags.f, flags.type.lanes
    word = f.emit(Type(f"i{size}"), f"bitcast {flags} to i{size}")
    word = word if size == 64 else word.cast("zext", "i64")
    return word & ((f.index(2) << (count - 1)) - 1)
