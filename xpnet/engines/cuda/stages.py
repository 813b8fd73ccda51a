"""Write one stage as CUDA C++: a loop in which each warp does its items, with no barrier."""

import math

import numpy as np

from ..fusion import Stage
from ..graph import BATCH, REDUCTIONS, Node
from ..sizes import power_above
from .plan import Buffer, Plan, Program
from .tiling import WARP

C_TYPES = {"bool": "bool", "int64": "int64", "float32": "float", "float64": "double"}
OPERATIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "bitwise_and": "{} & {}",
    "bitwise_xor": "{} ^ {}",
    "bitwise_left_shift": "{} << {}",
    "bitwise_right_shift": "{} >> {}",
    "where": "{} ? {} : {}",
    "astype": "({type}){}",
}
"""Any other elementwise operation is a function of the same name."""


def c_type(dtype: np.dtype) -> str:
    return C_TYPES[dtype.name]


def literal(value: float, dtype: np.dtype) -> str:
    if dtype.kind != "f":
        return f"(({c_type(dtype)}){int(value)})"
    if not math.isfinite(value):
        bits = np.float64(value).view(np.int64)
        return f"(({c_type(dtype)})__longlong_as_double({bits}))"
    return f"({value!r}{'f' * (dtype.itemsize == 4)})"


def expression(node: Node, args: list[str]) -> str:
    """An elementwise `node`, given its arguments as C++."""
    if node.op in OPERATIONS:
        return OPERATIONS[node.op].format(*args, type=c_type(node.dtype))
    name = "fabs" if node.op == "abs" and node.dtype.kind == "f" else node.op
    return f"{name}({', '.join(args)})"


def pointer(buffer: Buffer, dtype: np.dtype) -> str:
    return f"BUFFER({c_type(dtype)}, {buffer.region}, {buffer.offset})"


def block(head: str, *lines: str) -> str:
    """`lines` in braces, indented."""
    body = "\n".join(lines).replace("\n", "\n  ")
    return f"{head} {{\n  {body}\n}}"


def write_stage(program: Program, plan: Plan, stage: Stage, first: int, warps: int) -> str:
    """The stage, for a team of `warps` warps of which number `first` takes the first item.

    It uses `warp`, `lane`, `size` (the batch's rows), `cursor`, `state` and `scratch`.
    """
    return _Writer(program, plan, stage).write(first, warps)


class _Writer:
    def __init__(self, program: Program, plan: Plan, stage: Stage) -> None:
        self.program, self.plan, self.stage = program, plan, stage
        self.tiling = plan.tilings[stage]
        self.axes = self.tiling.rows, self.tiling.columns

    def write(self, first: int, warps: int) -> str:
        (rows, columns), groups, strips = self.axes, self.tiling.groups, self.tiling.strips
        tile = block(
            f"for (int top = group * {rows.span}; top < {_length(self.stage.shape[0])}; "
            f"top += {groups * rows.span})",
            self._share("rows", 0, "top", f"lane / {columns.lanes} % {rows.lanes}"),
            *self._start_reductions(1),
            *(self._product(self.stage.product) if self.stage.product else []),
            block("if (slice == 0 && rows.any() && columns.any())", *self._body()),
            *self._end_reductions(1),
        )
        return block(
            f'_Pragma("unroll 1") for (unsigned item = (warp + {-first % warps}) % {warps}; '
            f"item < {self.tiling.items}; item += {warps})",
            f"const int group = item / {strips}, strip = item % {strips};",
            f"const int slice = lane / {WARP // self.tiling.slices};",
            self._share("columns", 1, f"strip * {columns.span}", f"lane % {columns.lanes}"),
            *self._start_reductions(0),
            '_Pragma("unroll 1") ' + tile,
            *self._end_reductions(0),
        )

    def _share(self, name: str, index: int, start: str, lane: str) -> str:
        axis, length = self.axes[index], self.stage.shape[index]
        step, apart = (1, axis.each) if axis.adjacent else (axis.lanes, 1)
        whole = length != BATCH and length % (axis.each * step) == 0
        return (
            f"const Share<{axis.each}, {step}, {str(whole).lower()}> "
            f"{name}{{{start} + int({lane} * {apart}), {_length(length)}}};"
        )

    def _body(self) -> list[str]:
        """All loads come before all stores, so that the compiler may overlap and widen them."""
        nodes = self.stage.nodes
        operands = (a for n in nodes if n.op != "matmul" for a in n.args[n.op == "take" :])
        outside = [arg for arg in dict.fromkeys(operands) if arg.shape and arg not in nodes]
        lines = [self._tile(node, self._load(node)) for node in outside]
        ends = []
        for node in nodes:
            args = [self._value(arg) for arg in node.args]
            if node.op in REDUCTIONS:
                part = f"v{node.number}[{'ji'[node.value]}]"
                ends.append(f"{part} = {node.op.title()}::of({part}, {args[0]})")
            elif node.op == "store":
                ends.append(self._store(node, args[0]))
            elif node.op == "take":
                place = f"{args[1]} * {node.shape[1]} + columns.clamped(j)"
                lines.append(self._tile(node, f"__ldg(cursor.v{node.args[0].number} + {place})"))
            elif node.op != "matmul":
                lines.append(self._tile(node, expression(node, args)))
            if node in self.stage.saves and node.op not in REDUCTIONS:
                ends.append(f"{self._element(node, 'at')} = {self._value(node)}")
        each = f"EACH(i, {self.axes[0].each}) if (rows.has(i)) "
        each += f"EACH(j, {self.axes[1].each}) if (columns.has(j))"
        return lines + [f"{each} {end};" for end in ends]

    def _product(self, node: Node) -> list[str]:
        """Leave the thread's elements of the product with the lanes of slice 0."""
        (rows, columns), slices, name = self.axes, self.tiling.slices, f"v{node.number}"
        buffers = [self.program.buffer(self.plan, arg.source) for arg in node.args]
        operands = ", ".join(f"{pointer(b, node.dtype)}, {_pitch(b)}" for b in buffers)
        registers = (rows.each + columns.each) * node.dtype.itemsize  # for four terms
        unroll = power_above((32 if self.plan.resident else 64) // registers + 1) // 2 or 1
        form = f"{rows.adjacent}, {columns.adjacent}, {slices}, {unroll}".lower()
        depth = _length(node.args[0].shape[1])
        return [
            self._tile(node, "0"),
            "if (rows.any() && columns.any())",
            f"  multiply<{form}>({name}, rows, columns, slice, {depth}, {operands});",
            f"EACH(i, {rows.each}) EACH(j, {columns.each}) "
            f"{name}[i][j] = across_lanes<Sum, {slices}, {WARP // slices}>({name}[i][j]);",
        ]

    def _tile(self, node: Node, value: str) -> str:
        height, width = (
            a.each if n != 1 else 1 for a, n in zip(self.axes, node.shape, strict=True)
        )
        return f"TILE({c_type(node.dtype)}, v{node.number}, {height}, {width}, {value});"

    def _value(self, node: Node) -> str:
        if node.op == "const":
            return literal(node.value, node.dtype)
        if not node.shape:
            return f"cursor.v{node.number}"
        i, j = (index if length != 1 else 0 for index, length in zip("ij", node.shape, strict=True))
        return f"v{node.number}[{i}][{j}]"

    def _load(self, node: Node) -> str:
        source = node.source
        if source.op == "iota":
            return _place(node, "clamped")[source.value]
        if source.op == "data":
            return f"__ldg(cursor.v{source.number} + {_place(node, 'clamped')[1]})"
        buffer, element = self.program.buffer(self.plan, source), self._element(node, "clamped")
        if buffer.parts == 1:
            return element
        return f"across_parts<{source.op.title()}, {buffer.parts}>(&{element}, {buffer.size})"

    def _store(self, node: Node, value: str) -> str:
        if node.value == "total":
            return f"add_to(cursor.total, {value})"
        if node.value == "output":
            return f"cursor.output[rows.at(i) * {node.shape[1]}LL + columns.at(j)] = {value}"
        return f"{self._element(node.value, 'at')} = {value}"

    def _element(self, node: Node, method: str, part: str = "") -> str:
        buffer = self.program.buffer(self.plan, node.source)
        row, column = _place(node, method)
        start = part and f"{part} * {buffer.size}LL + "
        return f"{pointer(buffer, node.dtype)}[{start}{row} * {_pitch(buffer)} + {column}]"

    def _reductions(self, axis: int) -> list[Node]:
        return [node for node in self.stage.nodes if node.op in REDUCTIONS and node.value == axis]

    def _start_reductions(self, axis: int) -> list[str]:
        lines, count = [], self.axes[1 - axis].each
        for node in self._reductions(axis):
            start = literal(0.0 if node.op == "sum" else -math.inf, node.dtype)
            lines.append(
                f"{c_type(node.dtype)} v{node.number}[] = {{{', '.join([start] * count)}}};"
            )
        return lines

    def _end_reductions(self, axis: int) -> list[str]:
        """Reduce across the lanes along `axis`, the first of which writes this item's part."""
        lines, width = [], self.axes[1].lanes
        kept = self.axes[1 - axis]
        index, share, part = (("j", "columns", "group"), ("i", "rows", "strip"))[axis]
        apart, leads = ((width, f"lane < {width}"), (1, f"slice == 0 && lane % {width} == 0"))[axis]
        for node in self._reductions(axis):
            each, value = f"EACH({index}, {kept.each})", f"v{node.number}[{index}]"
            across = f"across_lanes<{node.op.title()}, {self.axes[axis].lanes}, {apart}>"
            lines += [
                f"{each} {value} = {across}({value});",
                f"if ({leads} && {share}.any()) {each} if ({share}.has({index})) "
                f"{self._element(node, 'at', part)} = {value};",
            ]
        return lines


def _length(length: int) -> str:
    return "size" if length == BATCH else str(length)


def _pitch(buffer: Buffer) -> str:
    """Indices take 32 bits, unless the buffer is too large for that."""
    return f"{buffer.pitch}{'LL' * (buffer.size >= 2**31)}"


def _place(node: Node, method: str) -> list[str]:
    """The row and the column of `node.source` that element `i`, `j` of the tile stands for."""
    indices = zip((f"rows.{method}(i)", f"columns.{method}(j)"), node.shape, strict=True)
    place = [index if length != 1 else "0" for index, length in indices]
    return place[::-1] if node.op == "flip" else place
