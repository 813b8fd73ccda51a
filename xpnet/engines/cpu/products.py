"""Matrix products: the register-tiled kernel, and the transposition that some operands need."""

from ..graph import BATCH, Node
from .ir import I64, PTR, VOID, Function, Index, Module, Type, Value, Variable, type_of
from .layout import Geometry, Layout


class Product:
    """Emits one panel of `a @ b`, a few rows at a time, into a tile on the stack.

    Elements of `a` are broadcast, so it may be transposed for free. `b` is read in vectors along
    its rows, so a transposed `b` is first copied, one panel at a time.
    """

    def __init__(self, f: Function, node: Node, geometry: Geometry, capacity: int) -> None:
        self.f, self.geometry = f, geometry
        self.a, self.b = node.args
        self.vector = type_of(node.dtype, geometry.lanes)
        self.a_layout, self.b_layout = (
            geometry.layout(n.source.shape, capacity) for n in node.args
        )
        self.most_rows = capacity if node.shape[0] == BATCH else node.shape[0]
        self.depth: int = self.a.shape[1]
        self.tile = f.alloca(self.vector, geometry.registers)

    def height(self, vectors: int) -> int:
        """The rows of a tile: what the registers hold beside one row of `b` and one spare."""
        return min(8, (self.geometry.registers - 2 - vectors) // vectors, self.most_rows)

    def start_panel(self, panel: Index, vectors: int) -> None:
        f, element = self.f, self.vector.element
        source = f.parameter(("read", self.b.source), PTR)
        self.vectors = vectors
        if self.b.op != "flip":
            self.panel = source.offset(element, self.b_layout.at(0, panel))
            self.pitch = self.b_layout.pitch
            return
        self.panel, self.pitch = f.parameter("scratch", PTR), vectors * self.vector.lanes
        lanes, width = self.vector.lanes, self.geometry.panel
        transpose = _transposer(f.module, self.vector)
        with f.loop(0, self.depth, lanes) as k, f.loop(0, self.pitch, lanes) as column:
            block = self.b_layout.at(panel * width + column, k // width, k % width)
            ends = (
                source.offset(element, block),
                self.panel.offset(element, k * self.pitch + column),
            )
            f.call(VOID, transpose, *ends, f.index(self.b_layout.pitch), f.index(self.pitch))

    def multiply(self, first: Index, count: Value) -> None:
        """Fill the tile's first `count` rows, which are the product's from `first` on."""
        f, height = self.f, self.height(self.vectors)
        few = count <= height // 2
        with f.when(few ^ 1):  # rows beyond `count` repeat the last one
            self._call([first + f.min(row, count - 1) for row in range(height)], self.tile)
        if height > 1:
            with f.when(few), f.loop(0, count) as row:
                self._call([first + row], self.tile.offset(str(self.vector), row * self.vectors))

    def result(self, row: Index, vector: int) -> Value:
        return self.tile.offset(str(self.vector), row * self.vectors + vector).load(self.vector)

    def _call(self, rows: list[Index], tile: Value) -> None:
        f, width, layout = self.f, self.geometry.panel, self.a_layout
        source = f.parameter(("read", self.a.source), PTR)
        if self.a.op == "flip":
            starts = [layout.at(0, row // width, row % width) for row in rows]
        else:
            starts = [layout.at(row) for row in rows]
        depth = f.parameter("count", I64) if self.depth == BATCH else f.index(self.depth)
        pointers = [source.offset(self.vector.element, start) for start in starts]
        f.call(VOID, self._kernel(len(rows)), tile, self.panel, depth, *pointers)

    def _kernel(self, height: int) -> str:
        """Define `tile = a @ b` for `height` rows of `a`, with every sum in a register."""
        f, vector, width = Function(self.f.module), self.vector, self.geometry.panel
        tile, b, depth = f.parameter("tile", PTR), f.parameter("b", PTR), f.parameter("depth", I64)
        rows = [f.parameter(row, PTR) for row in range(height)]
        sums = [[Variable(f.const(0, vector)) for _ in range(self.vectors)] for _ in rows]

        def accumulate(k: Index, place: Index) -> None:
            line = b.offset(vector.element, k * self.pitch)
            right = [line.offset(str(vector), v).load(vector) for v in range(self.vectors)]
            for row, row_sums in zip(rows, sums, strict=True):
                left = row.offset(vector.element, place).load(Type(vector.element))
                left = left.splat(vector.lanes)
                for total, part in zip(row_sums, right, strict=True):
                    total.set(left * part + total.get())

        if self.a.op == "flip" or self.depth <= width:
            along = Layout(self.a_layout.pitch if self.a.op == "flip" else 1, 0)
            with f.loop(0, depth) as k:
                accumulate(k, along.at(k))
        else:
            with f.loop(0, depth, width) as start:
                skip = self.a_layout.at(0, start // width) - start
                with f.loop(start, f.min(start + width, depth)) as k:
                    accumulate(k, skip + k)
        for place, total in enumerate(total for row_sums in sums for total in row_sums):
            tile.offset(str(vector), place).store(total.get())
        return f.module.define(f)


def _transposer(module: Module, vector: Type) -> str:
    """Define the transposition of a square block: interleave its two halves log2(lanes) times."""
    f, lanes, half = Function(module), vector.lanes, vector.lanes // 2
    source, target = f.parameter("source", PTR), f.parameter("target", PTR)
    source_pitch, target_pitch = f.parameter("from", I64), f.parameter("to", I64)
    rows = [source.offset(vector.element, source_pitch * i).load(vector) for i in range(lanes)]
    zips = [[start + i // 2 + i % 2 * lanes for i in range(lanes)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [rows[i].shuffle(rows[i + half], picks) for i in range(half) for picks in zips]
    for i, row in enumerate(rows):
        target.offset(vector.element, target_pitch * i).store(row)
    return module.define(f)
