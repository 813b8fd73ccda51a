"""Write the function that runs one stage, or one task's share of it.

Its parameters are whatever it asks for: `("read", node)`, `("write", node)`, `("scalar", node)`,
and by name the `task`, the `count` of rows at hand, their `offset` in the batch, whether they are
the task's `first`, and the `scratch`, `total` and `output` pointers.
"""

import functools
from collections.abc import Callable

from ..fusion import Stage
from ..graph import BATCH, REDUCTIONS, Node
from . import elementwise
from .access import COMBINE, IDENTITY, Access, Spot, across_lanes
from .ir import I1, I32, I64, PTR, VOID, Function, Index, Module, Value, Variable, type_of
from .plan import Plan, sums_batch
from .products import Product


def write_stage(module: Module, plan: Plan, stage: Stage) -> Function:
    writer = (_Line if 1 in stage.shape else _Grid)(Function(module), plan, stage)
    writer.write()
    return writer.f


class _Writer:
    """What the two shapes of loop share: the work on one vector."""

    def __init__(self, f: Function, plan: Plan, stage: Stage) -> None:
        self.f, self.plan, self.stage, self.lanes = f, plan, stage, plan.geometry.lanes
        self.access = Access(f, plan, axis=0 if stage.shape[1] == 1 else 1)
        self.reductions = [node for node in stage.nodes if node.op in REDUCTIONS]

    def length(self, axis: int) -> Index:
        length = self.stage.shape[axis]
        return self.f.parameter("count", I64) if length == BATCH else length

    def evaluate(self, spot: Spot, values: dict[Node, Value]) -> dict[Node, Value]:
        """Compute and write the stage's nodes at `spot`, given some `values`.

        Return what each reduction is to take in. All reads come before the first write.
        """
        access = self.access

        def value(node: Node) -> Value:
            if node not in values:
                values[node] = access.read(node, spot)
            return values[node]

        inflow = {}
        for node in self.stage.nodes:
            if node.op in REDUCTIONS:
                inflow[node] = value(node.args[0])
                if spot.mask and node.value == access.axis:
                    inflow[node] = self.f.select(spot.mask, inflow[node], IDENTITY[node.op])
            elif node.op == "take":
                index = access.row_number(node, spot.row) if access.axis else value(node.args[1])
                values[node] = access.take(node, spot, index)
            elif node.op == "store":
                values[node] = value(node.args[0])
            elif node.op != "matmul":
                values[node] = elementwise.apply(node, [value(arg) for arg in node.args])
        for node in self.stage.saves:
            if node.op not in REDUCTIONS:
                self.deposit(node, spot, values[node])
        for node in self.stage.nodes:
            if node.op == "store":
                access.store(node, spot, values[node])
        return inflow

    def deposit(self, node: Node, spot: Spot, value: Value) -> None:
        """Save a value. A tile adds its share of a sum over the batch to the earlier tiles'."""
        if self.plan.tiled and sums_batch(node):
            earlier = self.access.pointer(("write", node), node, spot).load(value.type)
            value = self.f.select(
                self.f.parameter("first", I1), value, COMBINE[node.op](earlier, value)
            )
        self.access.save(node, spot, value)

    def identity(self, node: Node) -> Value:
        return self.f.const(IDENTITY[node.op], type_of(node.dtype, self.lanes))


class _Line(_Writer):
    """A stage over one row or one column."""

    def write(self) -> None:
        f, axis = self.f, self.access.axis
        length = self.length(axis)
        totals = {node: Variable(self.identity(node)) for node in self.reductions}
        with f.loop(0, length, self.lanes) as start:
            left = f.index(f.min(length - start, self.lanes)).cast("trunc", "i32")
            mask = f.vector(range(self.lanes), "i32") < left.splat(self.lanes)
            spot = Spot(column=start, mask=mask) if axis else Spot(row=start, mask=mask)
            for node, value in self.evaluate(spot, {}).items():
                totals[node].set(COMBINE[node.op](totals[node].get(), value))
        for node, total in totals.items():
            self.deposit(node, Spot(), across_lanes(node.op, total.get()))


class _Grid(_Writer):
    """A stage over a matrix: panel by panel, and down each panel's rows."""

    def write(self) -> None:
        f, geometry, node = self.f, self.plan.geometry, self.stage.product
        self.rows = self.length(0)
        self.product = Product(f, node, geometry, self.plan.capacity) if node else None
        for node in (node for node in self.reductions if node.value == 1):
            with f.loop(0, self.rows, self.lanes) as row:
                self.access.save(node, Spot(row), self.identity(node))
        for node in (node for node in self.stage.nodes if node.op == "take"):
            self._prefetch(node)
        whole, rest = divmod(self.stage.shape[1], geometry.panel)
        if whole:
            with f.loop(0, whole) as panel:
                self._panel(panel, geometry.panel)
        if rest:
            self._panel(whole, rest)

    def _panel(self, panel: Index, width: int) -> None:
        f, lanes, product = self.f, self.lanes, self.product
        edge = f.vector([lane < width % lanes for lane in range(lanes)], "i1")
        spots = [
            Spot(0, panel, column, edge if column + lanes > width else None)
            for column in range(0, width, lanes)
        ]
        down = [node for node in self.reductions if node.value == 0]
        totals = {node: [Variable(self.identity(node)) for _ in spots] for node in down}
        height = product.height(len(spots)) if product else 1
        low, high = self._share(panel, len(spots), height)
        if product is None:
            with f.loop(low, high) as row:
                self._row(row, spots, totals, None)
        else:
            with f.when(f.index(low) < high):
                product.start_panel(panel, len(spots))
                with f.loop(low, high, height) as first:
                    count = f.index(f.min(high - first, height))
                    product.multiply(first, count)
                    with f.loop(0, count) as row:
                        self._row(
                            first + row, spots, totals, functools.partial(product.result, row)
                        )
        for node in down:
            for spot, total in zip(spots, totals[node], strict=True):
                self.deposit(node, spot, total.get())

    def _row(
        self,
        row: Index,
        spots: list[Spot],
        totals: dict[Node, list[Variable]],
        product: Callable[[int], Value] | None,
    ) -> None:
        along: dict[Node, Value] = {}
        shared: dict[Node, Value] = {}
        for place, spot in enumerate(spots):
            values = dict(shared)
            if product and self.stage.product:
                values[self.stage.product] = product(place)
            for node, value in self.evaluate(spot._replace(row=row), values).items():
                combine = COMBINE[node.op]
                if node in totals:
                    totals[node][place].set(combine(totals[node][place].get(), value))
                else:
                    along[node] = combine(along[node], value) if place else value
            shared = {node: value for node, value in values.items() if node.shape[1:] in ((), (1,))}
        for node, value in along.items():
            pointer, part = (
                self.access.pointer(("write", node), node, Spot(row)),
                across_lanes(node.op, value),
            )
            pointer.store(COMBINE[node.op](pointer.load(part.type), part))

    def _share(self, panel: Index, vectors: int, multiple: int) -> tuple[Index, Index]:
        """The rows of a panel that are this task's.

        The panels, laid end to end, are cut into equal lengths. So tasks divide a wide matrix by
        columns and a narrow one by rows.
        """
        if self.stage not in self.plan.split:
            return 0, self.rows
        f, rows = self.f, self.rows
        task, everything = f.parameter("task", I64), rows * -(-self.stage.shape[1] // self.lanes)

        def cut(task: Value) -> Value:
            inside = (
                task * everything // self.plan.tasks - panel * self.plan.geometry.vectors * rows
            )
            row = f.max(inside, 0) // vectors
            return f.select(row < rows, row // multiple * multiple, rows)

        return cut(task), cut(task + 1)

    def _prefetch(self, take: Node) -> None:
        """Ask for the start of every row at once, so that their cache misses overlap."""
        f, size = self.f, take.shape[1] * take.dtype.itemsize
        with f.loop(*self._share(0, -(-take.shape[1] // self.lanes), 1)) as row:
            data = f.parameter(("read", take.args[0]), PTR)
            start = data.offset("i8", self.access.row_number(take, row) * size)
            for byte in {*range(0, min(size, 256), 64), min(size, 256) - 1}:
                hints = (f.const(hint, I32) for hint in (0, 3, 1))  # to read, to keep, as data
                f.call(VOID, "llvm.prefetch.p0", start.offset("i8", byte), *hints)
