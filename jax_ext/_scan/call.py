"""Checks the arguments of `scan`, and traces its step."""

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.core import ShapedArray
from jax.extend.core import mapped_aval
from jax.tree_util import PyTreeDef

from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._scan import widening
from jax_ext._scan.graph import Graph, Step, Var
from jax_ext._sequence.options import Sequences
from jax_ext._sharding.operands import partitions, typed_as, varying_axes, varying_over

_graphs: weakref.WeakKeyDictionary[Any, Graph] = weakref.WeakKeyDictionary()
"""By jaxpr. JAX keeps a function's trace, so a second call finds all that the first compiled."""


@dataclasses.dataclass(frozen=True)
class Call:
    """The static half of a call."""

    traced: Step
    tree: PyTreeDef
    """Of `(carry, ys)`."""
    batch: Shape | None
    """The rows' axes, if an option needs rows."""
    num_segments: int | None
    time_major: bool
    length: int
    reverse: bool
    unroll: int | bool
    implementation: Implementation

    @property
    def time_axis(self) -> int:
        return 0 if self.time_major or self.batch is None else len(self.batch)

    @property
    def rows(self) -> Var | None:
        return None if self.batch is None else Var(ShapedArray(self.batch, np.dtype(np.uint8)))

    def carry_shape(self, state_shape: Shape) -> Shape:
        if self.batch is None or self.num_segments is None:
            return state_shape
        return (*self.batch, self.num_segments, *state_shape[len(self.batch) :])

    def carry_partitions(self, state: Var) -> jax.P:
        own, rank = partitions(state.aval), len(self.batch or ())
        return own if self.num_segments is None else jax.P(*own[:rank], None, *own[rank:])

    def step(self) -> Step:
        return widening.widened(self.traced)


class Operands(NamedTuple):
    params: Sequence[Array]
    inits: Sequence[Array]
    initial_carries: Sequence[Array] | None
    inputs: Sequence[Array]
    sequences: Sequences | None


def initial_states(call: Call, step: Step, operands: Operands) -> list[Array]:
    """`init`, as the step carries it."""
    # A Python number is rounded to its state's dtype, as it is where the step compares with it.
    rounded = map(widening.rounded_to, (x.dtype for x in call.traced.states), operands.inits)
    return [typed_as(var.aval, x) for var, x in zip(step.states, rounded, strict=True)]


def checked(
    f: Callable[[Any, Any], Any],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    initial_carry: Any = None,
    reset_carry: Any = None,
    seq_lengths: Any = None,
    segment_ids: Any = None,
    num_segments: int | None = None,
    time_major: bool = True,
    implementation: Implementation = None,
) -> tuple[Call, Operands]:
    if not callable(f):
        raise TypeError(f"f must be a function of (carry, x), got {f!r:.80}")
    checks.implementation(implementation)
    reverse, time_major = checks.flag("reverse", reverse), checks.flag("time_major", time_major)
    unroll = unroll if isinstance(unroll, bool) else checks.size("unroll", unroll)
    init, xs = _arrays("init", init), _arrays("xs", xs)
    options = {"reset_carry": reset_carry, "seq_lengths": seq_lengths, "segment_ids": segment_ids}
    options["num_segments"] = num_segments
    sequences = batch = None
    if not time_major or any(option is not None for option in options.values()):
        sequences = _sequences(xs, reverse=reverse, time_major=time_major, **options)
        batch, num_segments = sequences.batch, sequences.num_segments
        _check_rows("init", init, batch)
    time_axis = 0 if sequences is None else sequences.time_axis
    length = _length(xs, length, time_axis)
    if initial_carry is not None:
        initial_carry = _arrays("initial_carry", initial_carry)

    # Under `shard_map`, the options will make the inputs vary as they do.
    xs = varying_over(varying_axes(sequences), xs)
    graph, params, results = _traced(f, init, xs, time_axis, varying_axes((xs, initial_carry)))
    if batch is not None:
        _check_rows("the step's output", results[1], batch)
    call = Call(
        traced=Step(graph, len(params), len(jax.tree.leaves(init))),
        tree=jax.tree.structure(results),
        batch=batch,
        num_segments=num_segments,
        time_major=time_major,
        length=length,
        reverse=reverse,
        unroll=unroll,
        implementation=implementation,
    )
    carries = None if initial_carry is None else _carries(sequences, initial_carry, results[0])
    inits, inputs = map(jax.tree.leaves, (init, xs))
    return call, Operands(params, inits, carries, inputs, sequences)


def _named(name: str, tree: Any) -> list[tuple[str, Any]]:
    return [(name + jax.tree_util.keystr(path), x) for path, x in jax.tree.leaves_with_path(tree)]


def _arrays(name: str, tree: Any) -> Any:
    leaves = [checks.array(*pair) for pair in _named(name, tree)]
    return jax.tree.unflatten(jax.tree.structure(tree), leaves)


def _sequences(xs: Any, **options: Any) -> Sequences:
    leaves = _named("xs", xs)
    layout = "[T, ..., D]" if options["time_major"] else "[..., T, D]"
    needs = f"Lengths, ids, resets and time_major=False need each leaf of xs to be {layout}"
    if not leaves:
        raise ValueError(f"{needs}, but xs has no leaves")
    first_name, first = leaves[0]
    for name, leaf in leaves:
        if leaf.ndim < 2 or leaf.shape[:-1] != first.shape[:-1]:
            other = "" if leaf is first else f"{first_name} has shape {first.shape} and "
            raise ValueError(f"{needs}, with any D, but {other}{name} has shape {leaf.shape}")
    # The first segment always starts from a carry, which may be `init`.
    return Sequences.checked("xs", (*first.shape[:-1], 1), initial_carry=np.float32(0), **options)


def _length(xs: Any, length: int | None, time_axis: int) -> int:
    lengths = {} if length is None else {"length": checks.size("length", length)}
    for name, leaf in _named("xs", xs):
        if leaf.ndim == 0:
            raise ValueError(f"{name} must have a time axis, got a scalar")
        lengths[name] = leaf.shape[time_axis]
    if not lengths:
        raise ValueError("length must be given if xs has no leaves")
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{steps} for {name}" for name, steps in lengths.items())
        raise ValueError(f"the numbers of steps must agree, got {found}")
    return next(iter(lengths.values()))


def _traced(
    f: Callable[[Any, Any], Any], init: Any, xs: Any, time_axis: int, varying: frozenset[Any]
) -> tuple[Graph, Sequence[Array], tuple[Any, ...]]:
    """The step's graph, the arrays that it closes over, and the types of its results."""
    x = jax.tree.map(lambda a: mapped_aval(a.shape[time_axis], time_axis, jax.typeof(a)), xs)
    states, tree = jax.tree.flatten(jax.tree.map(jax.typeof, init))

    def trace(avals: Iterable[ShapedArray]) -> tuple[Any, Any]:
        return jax.make_jaxpr(f, return_shape=True)(jax.tree.unflatten(tree, avals), x)

    jaxpr, results = trace(states)
    if not (isinstance(results, tuple | list) and len(results) == 2):
        raise TypeError(f"f must return a pair (carry, y), got {jax.tree.structure(results)}")
    _check_tree("the carry that f returns", results[0], init)
    varying |= varying_axes((init, jaxpr.consts))
    # One leaf may pass its type on to another.
    while (settled := [*map(_settled, states, jaxpr.out_avals, repeat(varying))]) != states:
        states, (jaxpr, results) = settled, trace(settled)
    for (name, _), old, new in zip(_named("init", init), states, jaxpr.out_avals, strict=False):
        if (old.shape, old.dtype) != (new.shape, new.dtype):
            raise TypeError(
                f"f must return a carry of init's shapes and dtypes, but {name} is "
                f"{old.dtype}{list(old.shape)} and comes back as {new.dtype}{list(new.shape)}"
            )

    if jaxpr not in _graphs:
        graph = Graph.of(jaxpr, takes_constants=True)
        if narrow := widening.NARROW_DTYPES.intersection(state.dtype for state in states):
            # A step that insists on equal dtypes, as `lax.mul` does, has no trace in float32.
            with contextlib.suppress(TypeError), jax.numpy_dtype_promotion("standard"):
                wide, _ = trace(x.update(dtype=widening.carried_as(x.dtype)) for x in states)
                twin = Graph.of(wide, takes_constants=True)
                for dtype in narrow:
                    graph = widening.with_exact_numbers(graph, twin, dtype)
        _graphs[jaxpr] = graph
    return _graphs[jaxpr], jaxpr.consts, tuple(results)


def _settled(state: ShapedArray, result: ShapedArray, varying: frozenset[Any]) -> ShapedArray:
    """A whole leaf takes the sharding that the step gives it, and a Python scalar the dtype too."""
    if state.shape == result.shape and any(partitions(result)) and not any(partitions(state)):
        state = state.update(sharding=result.sharding)
    if state.weak_type and state.dtype != result.dtype:
        with jax.numpy_dtype_promotion("standard"):
            joined = jax.eval_shape(jnp.add, *(_scalar_like(each) for each in (state, result)))
        state = state.update(dtype=joined.dtype, weak_type=joined.weak_type)
    if varying:
        state = state.update(manual_axis_type=state.manual_axis_type.update(varying=varying))
    return state


def _scalar_like(aval: ShapedArray) -> ShapedArray:
    return ShapedArray((), aval.dtype, weak_type=aval.weak_type)


def _check_tree(name: str, tree: Any, init: Any) -> None:
    structures: list[Any] = [jax.tree.structure(tree), jax.tree.structure(init)]
    found, expected = structures
    if found != expected:
        raise TypeError(f"{name} must have the tree of init, {expected}, got {found}")


def _check_rows(name: str, tree: Any, batch: Shape) -> None:
    for own_name, leaf in _named(name, tree):
        if leaf.shape[: len(batch)] != batch:
            raise ValueError(
                f"{own_name} must start with the batch axes of xs, {batch}, got {leaf.shape}. "
                "Lengths, ids, resets and time_major=False need a value for each row"
            )


def _carries(sequences: Sequences | None, initial_carry: Any, init: Any) -> list[Array]:
    _check_tree("initial_carry", initial_carry, init)
    named = _named("initial_carry", initial_carry)
    for (name, leaf), like in zip(named, jax.tree.leaves(init), strict=True):
        if sequences is None:
            checks.broadcasts(name, leaf, like.shape, "the shape of init")
        else:
            own_shape = like.shape[len(sequences.batch) :]
            sequences.check_carry(name, leaf, own_shape, "init's other axes")
        if leaf.dtype != like.dtype and not _kind(leaf) <= _kind(like) < len(_KINDS):
            raise TypeError(f"{name} must fit init's dtype, {like.dtype}, got {leaf.dtype}")
    return [leaf for _, leaf in named]


_KINDS = (jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating)


def _kind(array: Array) -> int:
    kinds = (index for index, kind in enumerate(_KINDS) if jnp.issubdtype(array.dtype, kind))
    return next(kinds, len(_KINDS))
