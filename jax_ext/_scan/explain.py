"""Says what `scan` makes of a step."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax

from jax_ext import _native
from jax_ext._core.primitive import prefers_plain_jax
from jax_ext._scan import fused, op, stages
from jax_ext._scan.call import Call, Operands, checked
from jax_ext._scan.cell import Cell
from jax_ext._scan.graph import Equation
from jax_ext._scan.moves import IDENTITIES
from jax_ext._scan.program import TICKS
from jax_ext._scan.refusal import RefusalError
from jax_ext._scan.spec import CellSpec

_ARRAY_OPTIONS = ("initial_carry", "reset_carry", "seq_lengths", "segment_ids")
_UNLISTED = {*IDENTITIES, "broadcast_in_dim", "squeeze"} - {"stop_gradient"}


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """Print it, or let a notebook show it."""

    facts: dict[str, str]
    cuda: str = ""
    """The generated source of the cell's forward and backward steps."""

    def __repr__(self) -> str:
        width = max(map(len, self.facts)) + 2
        return "\n".join(f"{topic + ':':<{width}}{fact}" for topic, fact in self.facts.items())


def explain(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    **options: Any,
) -> Explanation:
    """What `scan` would do with these arguments, which may be `jax.ShapeDtypeStruct`s.

    It compiles and runs nothing, and raises what `scan` would. The backward pass is described as
    it is when every gradient is wanted. It sees no transform around the call: one that is too small
    for the kernels may still take them under `vmap` or `jvp`.

    Example:
        >>> import jax.numpy as jnp
        >>> import jax_ext
        >>> w = jnp.ones((3, 8))
        >>> def step(h, x):
        ...     h = jnp.tanh(0.5 * h + x @ w)
        ...     return h, h.sum(-1)
        >>> print(jax_ext.explain(step, jnp.zeros((4, 8)), jnp.zeros((100, 4, 3))))
        Before the kernel: dot_general
        In the kernel:     mul, add, tanh
        After the kernel:  reduce_sum
        Elements:          4 × 8, each with 1 state value
        Saved:             0 inputs, and 1 output in place of the state
        Forward pass:      step by step, as `tanh` is not affine
        Backward pass:     composes in time
    """
    arrays = {name: options.pop(name) for name in _ARRAY_OPTIONS if name in options}
    found = []

    def trace(init: Any, xs: Any, arrays: dict[str, Any]) -> None:
        found.append(
            _explained(*checked(f, init, xs, length, reverse, unroll, **options, **arrays))
        )

    jax.eval_shape(trace, init, xs, arrays)
    return found[0]


def _explained(call: Call, operands: Operands) -> Explanation:
    step, sequences = call.step(), operands.sequences
    if op.is_unfused(call, step):
        return Explanation({"Runs in": "plain JAX, step by step"})
    split = stages.split(step, call.rows, call.time_major)
    facts = {"Once": _listed(split.once)} if split.once else {}
    facts["Before the kernel"] = _listed(split.before)
    if (cell := split.cell) is None:
        return Explanation(facts | {"In the kernel": "nothing, as there is no state"})

    has_flags = sequences is not None and sequences.valid() is not None
    has_inits = sequences is not None and sequences.segment_ids is not None
    spec = fused.forward_pass(call, cell, split.rows if has_flags else None, has_inits)
    forward = spec.analysis(cell.forward, backward=False)
    facts |= {
        "In the kernel": _listed(cell.step.graph.equations),
        "After the kernel": _listed(split.after),
        "Elements": _elements(cell),
        "Saved": _saved(cell, spec.interval),
        "Forward pass": _composition(forward),
    }
    if is_plain := _in_plain_jax(spec, call):
        facts["Runs in"] = f"{is_plain}. Under vmap or jvp it may take the kernels"
    cuda = f"// The forward pass\n\n{forward.cuda}"
    try:
        if (program := cell.full_backward()) is None:
            return Explanation(facts | {"Backward pass": "none, as nothing has a gradient"}, cuda)
        backward = spec.analysis(program, backward=True)
    except Exception as error:  # Without a derivative, the forward pass still runs.
        reason = error.reason if isinstance(error, RefusalError) else error
        return Explanation(facts | {"Backward pass": f"refused: {reason}"}, cuda)
    cuda += f"\n// The backward pass\n\n{backward.cuda}"
    return Explanation(facts | {"Backward pass": _composition(backward)}, cuda)


def _in_plain_jax(spec: CellSpec, call: Call) -> str | None:
    """When `implementation=None` leaves the kernels out on the default device, if it does."""
    domain = spec.cell.domain
    steps = jax.ShapeDtypeStruct(domain.with_time(domain.shape, call.length), bool)
    operands = {TICKS: steps} | ({} if spec.rows is None else {"flags": steps})
    on_cpu = jax.default_backend() == "cpu"
    if prefers_plain_jax(dataclasses.replace(spec, backward=True), operands, on_cpu):
        return "plain JAX, which is faster for so small a call"
    if prefers_plain_jax(spec, operands, on_cpu):
        return "plain JAX without a gradient, which is faster for so small a call"
    return None


def _listed(equations: Sequence[Equation]) -> str:
    counts = collections.Counter(_label(x) for x in equations if x.name not in _UNLISTED)
    return ", ".join(name if n == 1 else f"{name} × {n}" for name, n in counts.items()) or "nothing"


def _label(equation: Equation) -> str:
    """A rule goes by its function's name."""
    if equation.body is None:
        return equation.name
    return equation.params["call_jaxpr"].jaxpr.debug_info.func_name


def _elements(cell: Cell) -> str:
    values = sum(port.layout.value_count for port in cell.states)
    return f"{' × '.join(map(str, cell.domain.shape))}, each with {_count(values, 'state value')}"


def _saved(cell: Cell, interval: int) -> str:
    inputs = _count(len(cell.inputs) - len(cell.unread_inputs), "input")
    if cell.recalled:
        return f"{inputs}, and {_count(len(cell.recalled), 'output')} in place of the state"
    return f"{inputs}, and the state every {interval} steps"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _composition(analysis: _native.Analysis) -> str:
    obstacle = analysis.obstacle
    return "composes in time" if obstacle is None else f"step by step, as {obstacle}"
