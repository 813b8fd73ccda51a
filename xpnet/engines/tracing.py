"""An array API namespace that records operations instead of doing them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..model.types import Batch
from .graph import BATCH, BOOL, COMPARISONS, ELEMENTWISE, FLOAT, INT, Graph, Node
from .jobs import Signature, Sweep


def trace(sweep: Sweep, signature: Signature, index: int) -> Graph:
    """Record the step of `sweep`, which is number `index` of a job with this signature."""
    xp = Tracer()
    state = {k: xp.record("state", (), shape, dtype, k) for k, shape, dtype in signature.state}
    data = {k: xp.record("data", (), (1, n), dtype, k) for k, n, dtype in signature.feeds[index]}
    scalars = {
        name: xp.record("scalar", (), (), INT if whole else FLOAT, name)
        for name, whole in signature.scalars
    }
    names = ("start", "size", "rows", "epoch", "step")
    cursor: dict[str, Any] = {name: xp.record("cursor", (), (), INT, name) for name in names}
    places = cursor.pop("start") + xp.record("iota", (), (BATCH, 1), INT, 0)
    chosen = places
    if sweep.order:
        chosen = sweep.order(xp, data, scalars, places, cursor["rows"], cursor["epoch"])
    batch = Batch(lambda array: xp.take(array, chosen, axis=0), places, **cursor)
    total, updates, output = sweep.step(xp, state, data, scalars, batch)
    changes = {state[name].node: new.node for name, new in updates.items()}
    return Graph(total.node, changes, None if output is None else output.node)


def _operator(op: str, swap: bool = False) -> Callable[..., Any]:
    def method(self: "Traced", *others: Any) -> "Traced":
        return self.xp.apply(op, *((*others, self) if swap else (self, *others)))

    return method


def _operators(op: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(op), _operator(op, swap=True)


class Traced:
    """Stands for an array, or with shape () for a Python number."""

    device = None

    def __init__(self, xp: "Tracer", node: Node) -> None:
        self.xp, self.node, self.shape, self.dtype = xp, node, node.shape, node.dtype

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __and__, __rand__ = _operators("bitwise_and")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("bitwise_left_shift")
    __rshift__, __rrshift__ = _operators("bitwise_right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__ = _operator("equal")
    __neg__ = _operator("negative")

    def __pow__(self, exponent: Any) -> "Traced":
        if isinstance(exponent, float) and exponent == 0.5:
            return self.xp.apply("sqrt", self)
        if self.shape:
            raise NotImplementedError("the compiled engines raise only scalars to a power")
        return self.xp.apply("pow", self, exponent)

    def __matmul__(self, other: "Traced") -> "Traced":
        return self.xp.matmul(self, other)

    def __getitem__(self, key: object) -> "Traced":
        if key != (slice(None), 0) or self.shape[1] != 1:
            raise NotImplementedError("the compiled engines index only a column, as [:, 0]")
        return self

    def __bool__(self) -> bool:
        raise TypeError("a traced value is not known yet, so a step cannot branch on it")

    @property
    def mT(self) -> "Traced":
        if self.node.op == "flip":
            return Traced(self.xp, self.node.source)
        if self.shape == (1, 1):
            return self
        return self.xp.record("flip", (self,), self.shape[::-1], self.dtype)


class Tracer:
    """The namespace. Each name in `graph.ELEMENTWISE` is one of its functions."""

    float32, float64, int64, bool = np.dtype(np.float32), FLOAT, INT, BOOL

    def __init__(self) -> None:
        self._nodes: dict[tuple, Node] = {}

    def __getattr__(self, op: str) -> Callable[..., Traced]:
        if op not in ELEMENTWISE:
            raise NotImplementedError(f"the compiled engines have no xp.{op}")
        return lambda *args: self.apply(op, *args)

    def record(
        self, op: str, args: tuple[Traced, ...], shape: tuple, dtype: np.dtype, value: Any = None
    ) -> Traced:
        key = (op, tuple(arg.node for arg in args), shape, dtype)
        fresh = Node(len(self._nodes), *key, value)
        return Traced(self, self._nodes.setdefault((*key, value), fresh))

    def apply(self, op: str, *args: Any) -> Traced:
        operands = self._promote(args, floating=op == "divide")
        dtype = BOOL if op in COMPARISONS else operands[0].dtype
        return self.record(op, operands, _broadcast(operands), dtype)

    def where(self, condition: Traced, *choices: Any) -> Traced:
        operands = (condition, *self._promote(choices))
        return self.record("where", operands, _broadcast(operands), operands[1].dtype)

    def astype(self, x: Any, dtype: np.dtype, copy: object = True) -> Traced:
        if not isinstance(x, Traced):
            return self.record("const", (), (), dtype, dtype.type(x).item())
        return x if x.dtype == dtype else self.record("astype", (x,), x.shape, dtype)

    def arange(self, stop: int, dtype: np.dtype, device: None) -> Traced:
        return self.astype(self.record("iota", (), (1, stop), INT, 1), dtype)

    def take(self, x: Traced, indices: Traced, axis: int) -> Traced:
        if x.node.op != "data" or axis != 0:
            raise NotImplementedError("the compiled engines take only rows of the data")
        return self.record("take", (x, indices), (indices.shape[0], x.shape[1]), x.dtype)

    def sum(self, x: Traced, axis: int, keepdims: object = True) -> Traced:
        return self._reduce("sum", x, axis)

    def max(self, x: Traced, axis: int, keepdims: object = True) -> Traced:
        return self._reduce("max", x, axis)

    def matmul(self, a: Traced, b: Traced) -> Traced:
        """A product with a size of 1 becomes a broadcast or a sum, which fuse better."""
        (m, k), n = a.shape, b.shape[1]
        if k == 1:
            return a * b
        if n == 1:
            return self.sum(a.mT * b, 0).mT if a.node.op == "flip" else self.sum(a * b.mT, 1)
        if m == 1:
            return (b.mT @ a.mT).mT
        return self.record("matmul", (a, b), (m, n), a.dtype)

    def _reduce(self, op: str, x: Traced, axis: int) -> Traced:
        shape = (1, x.shape[1]) if axis == 0 else (x.shape[0], 1)
        return x if shape == x.shape else self.record(op, (x,), shape, x.dtype, axis)

    def _promote(self, args: tuple, floating: object = False) -> tuple[Traced, ...]:
        """Cast to one dtype. As with Python's numbers, a scalar takes on an array's."""
        dtypes = [a.dtype for a in args if isinstance(a, Traced) and a.shape]
        if not dtypes:
            dtypes = [a.dtype if isinstance(a, Traced) else np.dtype(type(a)) for a in args]
            dtypes += [FLOAT] if floating else []
        return tuple(self.astype(arg, np.result_type(*dtypes)) for arg in args)


def _broadcast(operands: tuple[Traced, ...]) -> tuple[int, ...]:
    shapes = [operand.shape for operand in operands if operand.shape]
    lengths = [set(axis) - {1} or {1} for axis in zip(*shapes, strict=True)]
    if any(len(choices) > 1 for choices in lengths):
        raise ValueError(f"shapes {shapes} do not broadcast")
    return tuple(choices.pop() for choices in lengths)
