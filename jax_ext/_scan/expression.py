"""The scalar values of a cell program, and its text. docs/ffi.md describes that format."""

import dataclasses
import functools
import graphlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

BOOL, F32, F64 = np.dtype(bool), np.dtype(np.float32), np.dtype(np.float64)


def computed_as(dtype: np.dtype) -> np.dtype:
    """The program's type that holds a value of this dtype, or each part of a complex one."""
    if jnp.issubdtype(dtype, jnp.inexact):
        return F64 if jnp.finfo(dtype).bits == 64 else F32
    return dtype if dtype == BOOL else np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")


def _operator(op: str, *, flipped: bool = False) -> Any:
    return lambda left, right: apply(op, *((right, left) if flipped else (left, right)))


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Value:
    op: str
    dtype: np.dtype
    operands: tuple["Value", ...] = ()
    number: Any = None
    """A constant's, as a NumPy scalar."""

    __add__, __radd__ = _operator("add"), _operator("add", flipped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", flipped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", flipped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", flipped=True)
    __and__, __or__, __xor__ = _operator("bit_and"), _operator("bit_or"), _operator("bit_xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("lt"), _operator("lt", flipped=True)
    __le__, __ge__ = _operator("le"), _operator("le", flipped=True)
    equals, differs = _operator("eq"), _operator("ne")

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    @property
    def is_zero(self) -> bool:
        return bool(self.number == 0)

    def __neg__(self) -> "Value":
        return apply("neg", self) if self.is_float else 0 - self

    def __abs__(self) -> "Value":
        return apply("abs", self) if self.is_float else select(self < 0, -self, self)

    def __invert__(self) -> "Value":
        return self ^ ~np.zeros((), self.dtype)

    def to(self, dtype: DTypeLike) -> "Value":
        dtype = np.dtype(dtype)
        if dtype == self.dtype:
            return self
        if self.number is not None and dtype.kind == "f":
            return constant(self.number, dtype)
        return self.differs(0) if dtype == BOOL else Value("convert", dtype, (self,))

    def viewed_as(self, dtype: DTypeLike) -> "Value":
        return self if dtype == self.dtype else Value("bitcast", np.dtype(dtype), (self,))


def constant(number: Any, dtype: np.dtype) -> Value:
    with np.errstate(over="ignore"):
        return Value("constant", dtype, number=np.asarray(number).astype(dtype)[()])


def _alike(operands: Sequence[Any]) -> tuple[Value, ...]:
    """Plain numbers take the type of the values beside them."""
    dtype = next(each.dtype for each in operands if isinstance(each, Value))
    return tuple(each if isinstance(each, Value) else constant(each, dtype) for each in operands)


def apply(op: str, *operands: Any) -> Value:
    values = _alike(operands)
    return Value(op, BOOL if op in ("eq", "ne", "lt", "le") else values[0].dtype, values)


def select(holds: Value, chosen: Any, other: Any) -> Value:
    values = _alike([chosen, other])
    return Value("select", values[0].dtype, (holds, *values))


def function(op: str) -> Any:
    return functools.partial(apply, op)


@dataclasses.dataclass(frozen=True)
class Text:
    text: str
    operations: int


def render(leaves: Sequence[Value], statements: Sequence[tuple[str, Sequence[Value]]]) -> Text:
    """Declares `leaves` in order, and defines what the statements need, each expression once."""
    needed = _operands_of(value for _, values in statements for value in values)
    declared = set(leaves)
    derived = [x for x in graphlib.TopologicalSorter(needed).static_order() if x not in declared]
    names: dict[Value, str] = {}
    named: dict[str, str] = {}
    lines: list[str] = []
    for value in (*leaves, *derived):
        words = [value.op, _type_name(value.dtype), *(names[each] for each in value.operands)]
        if value.number is not None:
            words.append(f"{value.number.view(f'u{value.dtype.itemsize}'):x}")
        definition = " ".join(words)
        if value in declared or definition not in named:
            named[definition] = f"v{len(lines)}"
            lines.append(f"v{len(lines)} = {definition}")
        names[value] = named[definition]
    operations = len({names[value] for value in derived if value.operands})
    lines += (" ".join([keyword, *(names[x] for x in values)]) for keyword, values in statements)
    return Text("\n".join(lines), operations)


def _operands_of(roots: Iterable[Value]) -> Mapping[Value, Sequence[Value]]:
    found: dict[Value, Sequence[Value]] = {}
    pending = list(roots)
    while pending:
        if (value := pending.pop()) not in found:
            found[value] = value.operands
            pending += value.operands
    return found


def _type_name(dtype: np.dtype) -> str:
    return "bool" if dtype == BOOL else f"{dtype.kind}{8 * dtype.itemsize}"
