"""Lets an op take operands that an explicit mesh or a `shard_map` spreads in different ways."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.core import ShapedArray


def sharded_like(
    data: Array, result_axes: Any, function: Callable[..., Any], *operands: Any
) -> Any:
    """As `sharded_as`, for results that follow some `data`.

    `result_axes` has a list for each result: the axis of `data` that each of its own axes is
    sharded like, or `None`.
    """
    spec = partitions(data)
    result_specs = jax.tree.map(
        lambda axes: jax.P(*(None if axis is None else spec[axis] for axis in axes)),
        result_axes,
        is_leaf=lambda node: isinstance(node, list),
    )
    return sharded_as(result_specs, lambda _, *own: function(*own), data, *operands)


def sharded_as(result_specs: Any, function: Callable[..., Any], *operands: Any) -> Any:
    """Calls `function`, and leaves its work to XLA's partitioner even on an explicit mesh.

    Operands need not agree, and each one's gradient is sharded as it is.
    """
    operands = jax.tree.map(_without_manual_sums, operands)
    types = [jax.typeof(x) for x in jax.tree.leaves(operands)]
    meshes = (jax.sharding.get_abstract_mesh(), *(each.sharding.mesh for each in types))
    mesh = next((mesh for mesh in meshes if mesh.explicit_axes), None)
    if mesh is None:
        return function(*operands)
    automatic = jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=result_specs)
    if mesh.manual_axes:
        # JAX cannot pass residuals from automatic axes out of a `shard_map`, so keep the operands.
        automatic = jax.checkpoint(automatic, prevent_cse=False)
    with jax.sharding.use_abstract_mesh(mesh):
        return automatic(*jax.tree.map(_without_pending_sums, operands))


def partitions(array: Array | ShapedArray) -> jax.P:
    """How an explicit mesh cuts each of its axes."""
    return _plain((array if isinstance(array, ShapedArray) else jax.typeof(array)).sharding.spec)


def typed_as(aval: ShapedArray, array: Array) -> Array:
    """Cast, broadcast and spread over devices as that type says."""
    array = jnp.broadcast_to(array.astype(aval.dtype), aval.shape)
    if partitions(array) != partitions(aval):
        with jax.sharding.use_abstract_mesh(aval.sharding.mesh):
            array = jax.reshard(array, aval.sharding.spec)
    return varying_over(aval.manual_axis_type.varying, array)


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


def varying_axes(tree: Any) -> frozenset[Any]:
    """The axes of a `shard_map` along which any leaf differs from device to device."""
    each = (jax.typeof(leaf).manual_axis_type.varying for leaf in jax.tree.leaves(tree))
    return frozenset().union(*each)


def varying_over(axes: frozenset[Any], tree: Any) -> Any:
    """Marks replicated leaves as varying along these axes, which sums their gradients."""

    def marked(leaf: Array) -> Array:
        missing = axes - varying_axes(leaf)
        return lax.pcast(leaf, tuple(missing), to="varying") if missing else leaf

    return jax.tree.map(marked, tree)


def vary_together(operands: dict[str, Array]) -> dict[str, Array]:
    axes = varying_axes(operands)
    return {name: varying_over(axes, operand) for name, operand in operands.items()}
