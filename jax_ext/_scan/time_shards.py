"""A cell's pass on one shard of time. Only states and their cotangents cross devices.

Each shard guesses its start, and the guesses are relayed until none changes. One more is exact
after each round, and a cell that forgets within a shard needs three rounds on any number of them.
An affine pass can do without that: each shard is then an affine map, and the maps are chained.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._core import ffi
from jax_ext._core.roles import primal
from jax_ext._core.spec import Arrays
from jax_ext._scan.spec import CellSpec, names_of
from jax_ext._sequence.steps import StepFlag, head, tail
from jax_ext._sharding.time_shards import TimeShards

_STEEPEST_SLOPE = 4096
"""As in the kernels: past this, a composed map could cancel where a loop does not."""


def run(spec: CellSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    """A result without steps is 0 on all shards but one, or a share, so that it can be summed."""
    cell = spec.cell
    forward = spec.running(cell.forward, (), backward=False)
    starts, ends = (names_of(cell.states, prefix) for prefix in ("initial_carry", "final_carry"))
    if spec.backward and cell.recalled:
        return _backward(spec, operands | _recalled_starts(spec, operands, shards), shards)
    unread = {*spec.saved, *names_of(spec.program.constants if spec.backward else (), "param")}
    primals = {n: x for n, x in operands.items() if n == primal(n) and n not in unread}
    primals |= _relayed(forward, primals, dict(zip(starts, ends, strict=True)), shards)
    if spec.backward:
        # The saved states lie as whole rows need them, so a shard finds its own again.
        saved = ffi.run(forward.only(spec.saved), primals)
        return _backward(spec, operands | primals | saved, shards)
    unsaved = tuple(name for name in spec.results if name not in spec.saved)
    results = ffi.run(dataclasses.replace(spec, results=unsaved), primals)
    if unsaved != spec.results:
        results |= _saved_for_whole_rows(forward, primals, shards)
    return shards.from_last(results, ends)


def _backward(spec: CellSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    links = {f"d_final_carry{n}": f"d_initial_carry{n}" for n in spec.program.adjoints}
    operands = operands | _relayed(spec, operands, links, shards.flipped())
    return shards.flipped().from_last(ffi.run(spec, operands), links.values())


def _recalled_starts(spec: CellSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    """The outputs of the step before this shard, if its first step continues from that."""
    axis, reverse, starts = spec.time_axis, spec.reverse, {}
    continues = shards.turn != 0
    if "flags" in operands:
        continues = StepFlag.CONTINUE.marks(head(operands["flags"], axis, reverse))
    for state, output in zip(spec.cell.states, spec.cell.recalled, strict=True):
        values = []
        for stream in output.streams("output"):
            last = shards.from_earlier(tail(operands[stream.name], 1, axis, reverse))
            values += stream.values(last)
        for name, value in zip(state.names("initial_carry"), values, strict=True):
            starts[name] = jnp.where(continues, value, operands.get(name, jnp.zeros_like(value)))
    return starts


def _relayed(
    spec: CellSpec, operands: Arrays, links: Mapping[str, str], shards: TimeShards
) -> Arrays:
    """This shard's starts. `links` has the name of the end that each start follows."""
    if not links:
        return {}
    summary = spec.only(tuple(links.values()))
    rows = spec.result_shape("final_carry0", spec.output_shape(operands))
    zeros = {x: jnp.zeros((shards.count, *rows), spec.role(x).dtype) for x in summary.results}

    def starts_after(ends: Arrays) -> Arrays:
        return {
            start: jnp.where(
                shards.turn == 0, operands.get(start, zeros[end][0]), ends[end][shards.turn - 1]
            )
            for start, end in links.items()
        }

    def ends_after(guesses: Arrays) -> Arrays:
        return jax.tree.map(shards.gather, ffi.run(summary, operands | starts_after(guesses)))

    def relay(loop: tuple[Array, Arrays]) -> tuple[Array, Arrays]:
        rounds, guesses = loop
        ends = ends_after(guesses)
        agree = jnp.stack([(ends[name] == guesses[name])[:-1].all() for name in ends]).all()
        return jnp.where(agree, 0, rounds - 1), ends

    rounds, guesses = jnp.int32(shards.count - 1), zeros
    is_affine = summary.analysis(summary.program, backward=spec.backward).is_affine
    if is_affine and shards.count - 1 > 1 + len(links):
        guesses, is_trusted = _chained(ends_after, zeros)
        # Only relaying can tell a true NaN or overflow from one that composing has made.
        rounds = jnp.where(is_trusted, 0, rounds)
    return starts_after(lax.while_loop(lambda loop: loop[0] > 0, relay, (rounds, guesses))[1])


def _chained(ends_after: Callable[[Arrays], Arrays], zeros: Arrays) -> tuple[Arrays, Array]:
    """Each shard's last values by its affine map, and whether all of those can be trusted."""
    offsets = ends_after(zeros)

    def slopes_in(name: str) -> Arrays:
        # From so far out, the offset is lost in rounding, and takes none of the slope's digits.
        far = 2.0 ** (jnp.finfo(zeros[name].dtype).maxexp // 2)
        moved = ends_after(zeros | {name: zeros[name] + far})
        return {end: (x - offsets[end]) / far for end, x in moved.items()}

    def link(starts: Arrays, shard: tuple[Arrays, dict[str, Arrays]]) -> tuple[Arrays, Arrays]:
        own, slopes = shard
        ends = {
            end: sum((slopes[x][end] * starts[x].astype(y.dtype) for x in starts), y)
            for end, y in own.items()
        }
        return ends, ends

    slopes = {name: slopes_in(name) for name in zeros}
    ends = lax.scan(link, {name: x[0] for name, x in zeros.items()}, (offsets, slopes))[1]
    are_tame = (abs(x[:-1]) <= _STEEPEST_SLOPE for x in jax.tree.leaves(slopes))
    are_finite = (jnp.isfinite(x[:-1]) for x in ends.values())
    return ends, functools.reduce(jnp.logical_and, (*are_tame, *are_finite)).all()


def _saved_for_whole_rows(forward: CellSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    """For a backward pass that is not cut in time. One that is leaves this as dead code."""
    axis, interval = forward.time_axis, forward.interval
    steps = forward.output_shape(operands)[axis]
    finer = math.gcd(steps, interval)
    own = dataclasses.replace(forward.only(forward.saved), interval=finer)
    owners, turns = np.divmod(np.arange(interval, steps * shards.count, interval), steps)
    saved = {}
    for name, later in ffi.run(own, operands).items():
        states = jnp.concatenate([operands[name.replace("saved", "initial_carry")], later], axis)
        is_own = jnp.expand_dims(shards.turn == owners, [a for a in range(later.ndim) if a != axis])
        taken = jnp.take(states, turns // finer, axis)
        saved[name] = jnp.where(is_own, taken, jnp.zeros_like(taken))
    return saved
