"""Lets an op take operands that an explicit mesh or a `shard_map` spreads in different ways."""

from collections.abc import Callable
from typing import Any

import jax
from jax import Array, lax


def sharded_like(
    data: Array, result_axes: Any, function: Callable[..., Any], *operands: Any
) -> Any:
    """Calls `function`, and leaves its work to XLA's partitioner even on an explicit mesh.

    Operands need not agree, and each one's gradient is sharded as it is. `result_axes` has a list
    for each result: the axis of `data` that each of its own axes is sharded like, or `None`.
    """
    operands = jax.tree.map(_without_manual_sums, operands)
    types = [jax.typeof(x) for x in jax.tree.leaves((data, operands))]
    meshes = (jax.sharding.get_abstract_mesh(), *(each.sharding.mesh for each in types))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*operands)
    spec = _plain(types[0].sharding.spec)
    result_specs = jax.tree.map(
        lambda axes: jax.P(*(None if axis is None else spec[axis] for axis in axes)),
        result_axes,
        is_leaf=lambda node: isinstance(node, list),
    )
    automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=result_specs)
    if mesh.manual_axes:
        # JAX cannot pass residuals from automatic axes out of a `shard_map`, so keep the operands.
        automatic = jax.checkpoint(automatic, prevent_cse=False)
    with jax.sharding.use_abstract_mesh(mesh):
        return automatic(*jax.tree.map(_without_pending_sums, operands))


def _plain(spec: jax.P) -> jax.P:
    return jax.P(*spec.partitions)


def _without_pending_sums(operand: Array) -> Array:
    """Automatic axes cannot say that a value, or its gradient, has yet to be summed."""
    sharding = jax.typeof(operand).sharding
    if sharding.spec == _plain(sharding.spec):
        return operand
    return jax.reshard(operand, sharding.update(spec=_plain(sharding.spec)))


def _without_manual_sums(operand: Array) -> Array:
    """The same under `shard_map`, where only the user can say when to sum a value."""
    axes = jax.typeof(operand).manual_axis_type
    if axes.unreduced:
        raise ValueError(f"an operand is unreduced over {set(axes.unreduced)}: lax.psum it first")
    return lax.pcast(operand, tuple(axes.reduced), to="varying") if axes.reduced else operand


def vary_together(operands: dict[str, Array]) -> dict[str, Array]:
    """Under `shard_map`, marks replicated operands as varying, which sums their gradients."""
    varying = {name: jax.typeof(x).manual_axis_type.varying for name, x in operands.items()}
    axes = frozenset().union(*varying.values())
    return {
        name: lax.pcast(x, tuple(axes - varying[name]), to="varying") if axes - varying[name] else x
        for name, x in operands.items()
    }
