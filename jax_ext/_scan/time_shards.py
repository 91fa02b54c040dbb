"""A cell's pass on one shard of time. Only states and their cotangents cross devices.

Each shard guesses its start, and the guesses are relayed until none changes. One more is exact
after each round, and a cell that forgets within a shard needs three rounds on any number of them.
"""

import dataclasses
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jax_ext._core import ffi
from jax_ext._core.spec import Arrays, Names
from jax_ext._scan.spec import CellSpec, names_of
from jax_ext._sharding.time_shards import TimeShards


def run(spec: CellSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    """A result without steps is 0 on all shards but one, or a share, so that it can be summed."""
    cell = spec.cell
    forward = spec.running(cell.forward, (), backward=False)
    starts, ends = (names_of(cell.states, prefix) for prefix in ("initial_carry", "final_carry"))
    unread = {
        *spec.saved_results,
        *names_of(spec.program.constants if spec.backward else (), "param"),
    }
    primals = {n: x for n, x in operands.items() if not (n in unread or n.startswith("d_"))}
    primals |= _relayed(forward, primals, dict(zip(starts, ends, strict=True)), shards)
    if not spec.backward:
        unsaved = tuple(name for name in spec.results if name not in spec.saved_results)
        results = ffi.run(dataclasses.replace(spec, results=unsaved), primals)
        if unsaved != spec.results:
            results |= _saved_for_whole_rows(forward, primals, shards)
        return _from_last(results, ends, shards)

    # The saved states lie as whole rows need them, so a shard finds its own again.
    operands = operands | primals | ffi.run(forward.only(spec.saved_results), primals)
    links = {f"d_final_carry{n}": f"d_initial_carry{n}" for n in spec.program.adjoints}
    operands |= _relayed(spec, operands, links, shards.flipped())
    return _from_last(ffi.run(spec, operands), tuple(links.values()), shards.flipped())


def _from_last(results: Arrays, ends: Names, shards: TimeShards) -> Arrays:
    is_last = shards.turn == shards.count - 1
    return {n: _unless(is_last, x) if n in ends else x for n, x in results.items()}


def _unless(holds: Array, values: Array) -> Array:
    return jnp.where(holds, values, jnp.zeros_like(values))


def _relayed(
    spec: CellSpec, operands: Arrays, links: Mapping[str, str], shards: TimeShards
) -> Arrays:
    """This shard's starts. `links` has the name of the end that each start follows."""
    if not links:
        return {}
    summary = spec.only(tuple(links.values()))
    rows = spec.result_shape("final_carry0", spec.output_shape(operands))
    zeros = {
        end: jnp.zeros((shards.count, *rows), spec.result_dtype(end)) for end in summary.results
    }

    def starts_after(ends: Arrays) -> Arrays:
        return {
            start: jnp.where(
                shards.turn == 0, operands.get(start, zeros[end][0]), ends[end][shards.turn - 1]
            )
            for start, end in links.items()
        }

    def relay(loop: tuple[Array, Arrays]) -> tuple[Array, Arrays]:
        rounds, guesses = loop
        ends = jax.tree.map(shards.gather, ffi.run(summary, operands | starts_after(guesses)))
        agree = jnp.stack([(ends[name] == guesses[name])[:-1].all() for name in ends]).all()
        return jnp.where(agree, 0, rounds - 1), ends

    start = jnp.int32(shards.count - 1), zeros
    return starts_after(lax.while_loop(lambda loop: loop[0] > 0, relay, start)[1])


def _saved_for_whole_rows(forward: CellSpec, operands: Arrays, shards: TimeShards) -> Arrays:
    """For a backward pass that is not cut in time. One that is leaves this as dead code."""
    axis, interval = forward.time_axis, forward.interval
    steps = forward.output_shape(operands)[axis]
    finer = math.gcd(steps, interval)
    own = dataclasses.replace(forward.only(forward.saved_results), interval=finer)
    owners, turns = np.divmod(np.arange(interval, steps * shards.count, interval), steps)
    saved = {}
    for name, later in ffi.run(own, operands).items():
        states = jnp.concatenate([operands[name.replace("saved", "initial_carry")], later], axis)
        is_own = jnp.expand_dims(shards.turn == owners, [a for a in range(later.ndim) if a != axis])
        saved[name] = _unless(is_own, jnp.take(states, turns // finer, axis))
    return saved
