"""Two recurrent layers, one for each direction."""

from collections.abc import Callable
from typing import Any, Literal, Unpack, overload

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array
from jax.typing import ArrayLike

from jax_ext._core import checks
from jax_ext._core.checks import Shape
from jax_ext.nnx._noise import Keys, shareable
from jax_ext.nnx._recurrent import CallOptions, WholeSequenceLayer, parts_of


def _concatenate(forward: Array, backward: Array) -> Array:
    return jnp.concatenate([forward, backward], axis=-1)


class Bidirectional(WholeSequenceLayer):
    """`flax.nnx.Bidirectional` that passes our layers' keywords on, such as `segment_ids`.

    Args:
        forward_rnn: The layer that reads each sequence from its start.
        backward_rnn: The layer that reads it from its end.
        merge_fn: Joins their outputs, both in the order of the inputs. Concatenates by default.
        time_major: The default for a call. `None` takes that of the layers, which must agree.
        return_carry: The default for a call.
        rngs: Accepted as Flax's wrapper accepts it, and unused: our layers draw no carries.
    """

    def __init__(
        self,
        forward_rnn: Callable[..., Any],
        backward_rnn: Callable[..., Any],
        *,
        merge_fn: Callable[[Array, Array], Array] = _concatenate,
        time_major: bool | None = None,
        return_carry: bool = False,
        rngs: nnx.Rngs | nnx.RngStream | bool = True,
    ) -> None:
        self.forward_rnn: Any = forward_rnn
        self.backward_rnn: Any = backward_rnn
        self.merge_fn = merge_fn
        self.time_major = None if time_major is None else checks.flag("time_major", time_major)
        self.return_carry = checks.flag("return_carry", return_carry)

    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> tuple[Any, Any]:
        """Each layer's carry before any step. As in Flax, `input_shape` has no time axis."""
        return (
            _initial_carry(self.forward_rnn, input_shape, rngs),
            _initial_carry(self.backward_rnn, input_shape, rngs),
        )

    @overload
    def __call__(
        self, inputs: ArrayLike, *, return_carry: Literal[False], **options: Unpack[CallOptions]
    ) -> Array: ...
    @overload
    def __call__(
        self, inputs: ArrayLike, *, return_carry: Literal[True], **options: Unpack[CallOptions]
    ) -> tuple[tuple[Any, Any], Array]: ...
    @overload
    def __call__(
        self, inputs: ArrayLike, *, return_carry: bool | None = None, **options: Unpack[CallOptions]
    ) -> Any: ...
    def __call__(
        self,
        inputs: ArrayLike,
        *,
        initial_carry: tuple[Any, Any] | None = None,
        seq_lengths: ArrayLike | None = None,
        segment_ids: ArrayLike | None = None,
        num_segments: int | None = None,
        reset_carry: ArrayLike | None = None,
        return_carry: bool | None = None,
        time_major: bool | None = None,
        reverse: bool | None = None,
        keep_order: bool | None = None,
        rngs: Keys = None,
        deterministic: bool | None = None,
    ) -> Any:
        """Runs both layers. Carries are `(forward, backward)`.

        As in Flax, `reverse` and `keep_order` have no effect.
        """
        starts = parts_of(initial_carry, 2, "a pair (forward, backward)")
        if return_carry is None:
            return_carry = self.return_carry
        # Left out when unused, so that Flax's own layers fit here too.
        ours = {
            "segment_ids": segment_ids,
            "num_segments": num_segments,
            "reset_carry": reset_carry,
            "deterministic": deterministic,
        }
        options = {name: value for name, value in ours.items() if value is not None} | {
            "seq_lengths": seq_lengths,
            "time_major": bool(_time_major(self)) if time_major is None else time_major,
            "return_carry": True,
            "keep_order": True,
        }
        streams = shareable(rngs)
        forward_carry, forward = self.forward_rnn(
            inputs,
            initial_carry=starts[0],
            reverse=False,
            rngs=_for(self.forward_rnn, streams),
            **options,
        )
        backward_carry, backward = self.backward_rnn(
            inputs,
            initial_carry=starts[1],
            reverse=True,
            rngs=_for(self.backward_rnn, streams),
            **options,
        )
        outputs = jax.tree.map(self.merge_fn, forward, backward)
        if checks.flag("return_carry", return_carry):
            return (forward_carry, backward_carry), outputs
        return outputs


def _for(layer: Any, rngs: nnx.Rngs | nnx.RngStream | None) -> nnx.Rngs | nnx.RngStream | None:
    """`nnx.RNN` fails on streams that are all for masks."""
    lacks_carry = isinstance(rngs, nnx.Rngs) and "carry" not in rngs and "default" not in rngs
    return None if isinstance(layer, nnx.RNN) and lacks_carry else rngs


def _initial_carry(layer: Any, input_shape: Shape, rngs: Any) -> Any:
    if isinstance(layer, nnx.RNN):
        return layer.cell.initialize_carry(input_shape, layer.rngs if rngs is None else rngs)
    if not hasattr(layer, "initialize_carry"):
        raise TypeError(f"a {type(layer).__name__} cannot make a carry: it has no initialize_carry")
    return layer.initialize_carry(input_shape, rngs)


def _time_major(layer: Any) -> bool | None:
    """The layout that a layer was built for, if it says."""
    if not isinstance(layer, Bidirectional) or layer.time_major is not None:
        return getattr(layer, "time_major", None)
    forward, backward = map(_time_major, (layer.forward_rnn, layer.backward_rnn))
    if {forward, backward} == {False, True}:
        raise ValueError(
            f"forward_rnn has time_major={forward}, but backward_rnn has time_major={backward}. "
            "Build them alike, or give Bidirectional a time_major for both"
        )
    return backward if forward is None else forward
