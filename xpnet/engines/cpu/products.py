"""Matrix products: the register-tiled kernel, and the transposition that some operands need."""

import itertools

from ..graph import BATCH, Node
from .ir import I64, PTR, VOID, Function, Index, Module, Type, Value, Variable, type_of
from .layout import Geometry


class Product:
    """Emits one panel of `a @ b`, a tile of a few rows at a time.

    Elements of `a` are broadcast, so it may be transposed for free. `b` is read in vectors along
    its rows, so a transposed `b` is first copied, one panel at a time.
    """

    def __init__(self, f: Function, node: Node, geometry: Geometry, capacity: int) -> None:
        self.f, self.geometry, self.capacity = f, geometry, capacity
        self.a, self.b = node.args
        self.vector = type_of(node.dtype, geometry.lanes)
        self.a_layout = geometry.layout(self.a.source.shape, capacity)
        self.b_layout = geometry.layout(self.b.source.shape, capacity)
        self.most_rows = capacity if node.shape[0] == BATCH else node.shape[0]
        self.most_depth = capacity if self.a.shape[1] == BATCH else self.a.shape[1]
        self.tile = f.alloca(self.vector, geometry.registers)

    @property
    def depth(self) -> Index:
        return self.f.parameter("count", I64) if self.a.shape[1] == BATCH else self.a.shape[1]

    def height(self, vectors: int) -> int:
        """The rows of a tile: even shares of what fits the registers beside a row of `b`."""
        most = min(8, (self.geometry.registers - 2 - vectors) // vectors)
        return -(-self.most_rows // -(-self.most_rows // most))

    def start_panel(self, panel: Index, vectors: int) -> None:
        f, element = self.f, self.vector.element
        source = f.parameter(("read", self.b.source), PTR)
        self.vectors = vectors
        if self.b.op != "flip":
            self.panel = source.offset(element, self.b_layout.at(0, panel))
            self.pitch = self.b_layout.pitch
            return
        self.panel, self.pitch = f.parameter("scratch", PTR), vectors * self.vector.lanes
        lanes, left = self.vector.lanes, panel * self.geometry.panel
        with f.loop(0, self.depth, lanes) as k, f.loop(0, self.pitch, lanes) as j:
            target = self.panel.offset(element, k * self.pitch + j)
            copy_square(
                self.b, source, k, left + j, target, self.pitch, self.geometry, self.capacity
            )

    def in_registers(self, first: Index) -> list[list[Value]]:
        """The vectors of a full tile whose first row is `first`."""
        rows = [self._row(first + row) for row in range(self.height(self.vectors))]
        return self._multiply(self.f, rows, self.panel, self.depth)

    def on_stack(self, first: Index, count: Value) -> None:
        """Compute `count` rows from `first` on, for `result` to read."""
        f, height = self.f, self.height(self.vectors)
        few = height * self.vectors // 8  # one row alone waits on latency, as long as 8 vectors
        with f.when(count > few):  # rows beyond `count` repeat the last one
            self._call([first + f.min(row, count - 1) for row in range(height)], self.tile)
        if few:
            with f.when(count <= few), f.loop(0, count) as row:
                self._call([first + row], self.tile.offset(str(self.vector), row * self.vectors))

    def result(self, row: Index) -> list[Value]:
        line = self.tile.offset(str(self.vector), row * self.vectors)
        return [line.offset(str(self.vector), v).load(self.vector) for v in range(self.vectors)]

    def _row(self, row: Index) -> Value:
        width, layout = self.geometry.panel, self.a_layout
        start = layout.at(0, row // width, row % width) if self.a.op == "flip" else layout.at(row)
        return self.f.parameter(("read", self.a.source), PTR).offset(self.vector.element, start)

    def _call(self, rows: list[Index], tile: Value) -> None:
        """Multiply in a function of its own, which products with equal layouts share."""
        f = Function(self.f.module)
        out, b, depth = f.parameter("tile", PTR), f.parameter("b", PTR), f.parameter("depth", I64)
        sums = self._multiply(f, [f.parameter(row, PTR) for row in range(len(rows))], b, depth)
        for place, total in enumerate(total for row in sums for total in row):
            out.offset(str(self.vector), place).store(total)
        arguments = tile, self.panel, self.f.index(self.depth), *map(self._row, rows)
        self.f.call(VOID, f.module.define(f), *arguments)

    def _multiply(
        self, f: Function, rows: list[Value], b: Value, depth: Index
    ) -> list[list[Value]]:
        vector, width = self.vector, self.geometry.panel
        sums = [[Variable(f.const(0, vector)) for _ in range(self.vectors)] for _ in rows]

        def accumulate(k: Index, place: Index) -> None:
            line = b.offset(vector.element, k * self.pitch)
            right = [line.offset(str(vector), v).load(vector) for v in range(self.vectors)]
            for row, row_sums in zip(rows, sums, strict=True):
                left = row.offset(vector.element, place).load(Type(vector.element))
                left = left.splat(vector.lanes)
                for total, part in zip(row_sums, right, strict=True):
                    total.set(left * part + total.get())

        if self.a.op == "flip" or self.most_depth <= width:
            with f.loop(0, depth) as k:
                accumulate(k, self.a_layout.at(k) if self.a.op == "flip" else k)
        else:
            with f.loop(0, depth, width) as start:
                skip = self.a_layout.at(0, start // width) - start
                ahead = self.a_layout.at(0, start // width + 2)  # a jump that hardware cannot guess
                for row, column in itertools.product(rows, range(0, width, 512 // vector.bits)):
                    row.offset(vector.element, ahead + column).prefetch()
                with f.loop(start, f.min(start + width, depth)) as k:
                    accumulate(k, skip + k)
        return [[total.get() for total in row_sums] for row_sums in sums]


def copy_square(
    node: Node,
    source: Value,
    row: Index,
    column: Index,
    target: Value,
    pitch: int,
    geometry: Geometry,
    capacity: int,
) -> None:
    """Copy the square of `node`, one vector wide, that starts at `row` and `column`."""
    vector, flipped = type_of(node.dtype, geometry.lanes), node.op == "flip"
    layout, width = geometry.layout(node.source.shape, capacity), geometry.panel
    row, column = (column, row) if flipped else (row, column)
    corner = source.offset(vector.element, layout.at(row, column // width, column % width))
    copier = _copier(source.f.module, vector, layout.pitch, pitch, flipped)
    source.f.call(VOID, copier, corner, target)


def _copier(module: Module, vector: Type, source_pitch: int, pitch: int, flipped: bool) -> str:
    """Define the copy of a square. To transpose it, interleave its halves log2(lanes) times."""
    f, lanes, half = Function(module), vector.lanes, vector.lanes // 2
    source, target = f.parameter("source", PTR), f.parameter("target", PTR)
    rows = [source.offset(vector.element, source_pitch * i).load(vector) for i in range(lanes)]
    zips = [[start + i // 2 + i % 2 * lanes for i in range(lanes)] for start in (0, half)]
    for _ in range(half.bit_length() if flipped else 0):
        rows = [rows[i].shuffle(rows[i + half], picks) for i in range(half) for picks in zips]
    for i, row in enumerate(rows):
        target.offset(vector.element, pitch * i).store(row)
    return module.define(f)
