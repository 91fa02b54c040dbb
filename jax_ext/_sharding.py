"""Makes a call's operands agree on how they are spread over a mesh."""

import jax
from jax import Array, lax


def shard_like(
    data: Array, operands: dict[str, Array], time_axis: int | None = None
) -> dict[str, Array]:
    """Under an explicit mesh, shards operands as `data` is, but for time and broadcast axes.

    Gradients come out sharded like the data, and JAX wants them sharded like their operands.
    """
    if not any(any(jax.typeof(x).sharding.spec) for x in operands.values()):
        return operands
    sharding = jax.typeof(data).sharding

    def reshard(x: Array) -> Array:
        axes = (
            None if size == 1 or axis == time_axis else sharding.spec[axis]
            for axis, size in enumerate(x.shape)
        )
        return jax.sharding.reshard(x, sharding.update(spec=jax.P(*axes)))

    return {name: reshard(x) for name, x in operands.items()}


def vary_together(operands: dict[str, Array]) -> dict[str, Array]:
    """Under `shard_map`, marks replicated operands as varying, which sums their gradients."""
    varying = {name: jax.typeof(x).manual_axis_type.varying for name, x in operands.items()}
    axes = frozenset().union(*varying.values())
    return {
        name: lax.pcast(x, tuple(axes - varying[name]), to="varying") if axes - varying[name] else x
        for name, x in operands.items()
    }
