"""The calling convention of `flax.nnx.RNN`, for every recurrent layer."""

import abc
from collections.abc import Sequence
from typing import Any, Literal, NoReturn, TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.typing import Dtype
from jax import Array
from jax.typing import ArrayLike

from jax_ext._core import checks
from jax_ext._core.checks import Implementation, Shape
from jax_ext._core.dtypes import state_dtype
from jax_ext._sequence.options import Sequences
from jax_ext._sequence.row_slice import row_slice
from jax_ext._sharding.operands import partitions, sharded_as
from jax_ext.nnx._inputs import check_features
from jax_ext.nnx._noise import Keys, Noise


class CallOptions(TypedDict, total=False):
    """The keywords of a layer's call but `return_carry`, which decides what it returns."""

    initial_carry: Any
    seq_lengths: ArrayLike | None
    segment_ids: ArrayLike | None
    num_segments: int | None
    reset_carry: ArrayLike | None
    time_major: bool | None
    reverse: bool | None
    keep_order: bool | None
    rngs: Keys
    deterministic: bool | None


class _NotACellError(TypeError, AttributeError):
    """To `hasattr` and `inspect`, it is just a missing attribute."""


class WholeSequenceLayer(nnx.Module):
    """Stands in the place of `nnx.RNN`, and says so if it is put inside one."""

    @property
    def num_feature_axes(self) -> NoReturn:
        """The first thing that `nnx.RNN` asks of a cell."""
        raise _NotACellError(
            f"{type(self).__name__} is a whole recurrent layer, not a cell for nnx.RNN. "
            "Call it in nnx.RNN's place: it takes the same keywords"
        )


class RecurrentLayer(WholeSequenceLayer, abc.ABC):
    """Handles defaults, padding and output order. A subclass supplies `_scan`."""

    in_features: int

    def __init__(
        self,
        *,
        time_major: bool,
        return_carry: bool,
        reverse: bool,
        keep_order: bool,
        implementation: Implementation,
    ) -> None:
        checks.implementation(implementation)
        self.time_major = checks.flag("time_major", time_major)
        self.return_carry = checks.flag("return_carry", return_carry)
        self.reverse = checks.flag("reverse", reverse)
        self.keep_order = checks.flag("keep_order", keep_order)
        self.implementation = implementation

    @abc.abstractmethod
    def initialize_carry(self, input_shape: Shape, rngs: Any = None) -> Any:
        """The carry before any step. As in Flax, `input_shape` has no time axis."""

    @abc.abstractmethod
    def _scan(
        self, inputs: Array, sequences: Sequences, noise: Noise, **options: Any
    ) -> tuple[Any, Array]:
        """Returns `(carry, outputs)`. `options` has the sequence options."""

    def _sequence_shape(self, inputs: Array) -> Shape:
        """That of the inputs, with one axis of features."""
        if inputs.ndim > 1:  # Otherwise the lack of a time axis is the fault to report.
            check_features("inputs", inputs.shape, self.in_features)
        return inputs.shape

    def _zero_state(
        self, input_shape: Shape, features: int, parameter: nnx.Param[Array], dtype: Dtype | None
    ) -> Array:
        check_features("input_shape", input_shape, self.in_features)
        return jnp.zeros((*input_shape[:-1], features), carry_dtype(parameter[...], dtype))

    @overload
    def __call__(
        self, inputs: ArrayLike, *, return_carry: Literal[False], **options: Unpack[CallOptions]
    ) -> Array: ...
    @overload
    def __call__(
        self, inputs: ArrayLike, *, return_carry: Literal[True], **options: Unpack[CallOptions]
    ) -> tuple[Any, Array]: ...
    @overload
    def __call__(
        self, inputs: ArrayLike, *, return_carry: bool | None = None, **options: Unpack[CallOptions]
    ) -> Any: ...
    def __call__(
        self,
        inputs: ArrayLike,
        *,
        initial_carry: Any = None,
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
        """Runs the layer over `[..., T, in_features]`.

        The keywords mean what they do for `jax_ext.indrnn`. A flag left at `None` takes the
        constructor's value. The others follow Flax:

        Args:
            keep_order: With `reverse`, whether outputs are in the order of the inputs. If not,
                each row's valid steps are flipped, which `segment_ids` does not allow.
            rngs: Where this call's masks come from, as for `nnx.Dropout`. Without it, or with only
                the `carry` stream that Flax's wrappers pass, they come from the layer's own stream.
            deterministic: Whether to switch zoneout and dropout off, whatever `.train()` or
                `.eval()` has set. This is how to switch them from Linen.
        """

        def flag(name: str, value: bool | None) -> bool:
            return checks.flag(name, getattr(self, name) if value is None else value)

        inputs = checks.real_array("inputs", inputs)
        options: dict[str, Any] = {
            "seq_lengths": seq_lengths,
            "segment_ids": segment_ids,
            "num_segments": num_segments,
            "reset_carry": reset_carry,
            "time_major": flag("time_major", time_major),
            "reverse": flag("reverse", reverse),
        }
        sequences = Sequences.checked("inputs", self._sequence_shape(inputs), **options)
        flips = not flag("keep_order", keep_order) and sequences.reverse
        if flips and segment_ids is not None:
            raise ValueError(
                "reverse=True with segment_ids needs keep_order=True, got keep_order=False: "
                "flipped outputs would no longer line up with the ids"
            )

        noise = Noise.checked(deterministic, rngs)
        carry, outputs = self._scan(
            inputs, sequences, noise, initial_carry=initial_carry, **options
        )
        if flips:
            outputs = jax.tree.map(
                lambda y: sharded_as(partitions(y), _flip_valid_steps, y, sequences), outputs
            )
        return (carry, outputs) if flag("return_carry", return_carry) else outputs

    def step(
        self,
        carry: Any,
        x: ArrayLike,
        *,
        reset_carry: ArrayLike | None = None,
        rngs: Keys = None,
        deterministic: bool | None = None,
    ) -> tuple[Any, Any]:
        """Takes one step on `[..., in_features]`, which has no time axis, and gives `(carry, y)`.

        A `carry` of `None` starts from nothing. The keywords are those of a call. Steps are taken
        in the order given, so feed a layer with `reverse=True` from the sequence's end.
        """
        if self._looks_ahead():
            raise ValueError(
                f"a bidirectional {type(self).__name__} needs the whole sequence, and cannot step"
            )
        x = checks.real_array("x", x)
        axis = x.ndim - self._feature_axes(x)
        try:
            carry, outputs = self(
                jnp.expand_dims(x, axis),
                initial_carry=carry,
                reset_carry=reset_carry,
                return_carry=True,
                time_major=False,
                keep_order=True,
                rngs=rngs,
                deterministic=deterministic,
            )
        except (TypeError, ValueError) as error:
            error.add_note(
                "A step calls the layer with initial_carry=carry. Its x has no time axis, so the "
                f"batch axes of this x are {x.shape[:axis]}."
            )
            raise
        return carry, jax.tree.map(lambda y: y.squeeze(axis), outputs)

    def _looks_ahead(self) -> bool:
        return False

    def _feature_axes(self, x: Array) -> int:
        """How many axes of one step's input are not batch axes."""
        check_features("x", x.shape, self.in_features)
        return 1


def _flip_valid_steps(outputs: Array, sequences: Sequences) -> Array:
    """Reverses each row as far as its length. The padding stays at its end, as zeros."""
    axis, valid = sequences.time_axis, sequences.valid()
    flipped = jnp.flip(outputs, axis)
    if valid is None or outputs.size == 0:
        return flipped
    rows, padding = flipped.reshape(*sequences.shape[:-1], -1), (~valid).sum(axis, keepdims=True)
    return row_slice(rows, padding, outputs.shape[axis], axis).reshape(outputs.shape)


def parts_of(carry: Any, count: int, meaning: str) -> Sequence[Any]:
    """The parts of a compound `initial_carry`. `None` stands for `None` in each."""
    if carry is None:
        return (None,) * count
    if not isinstance(carry, tuple | list):
        raise TypeError(f"initial_carry must be {meaning}, got {type(carry).__name__}")
    if len(carry) != count:
        raise ValueError(f"initial_carry must be {meaning}, got {len(carry)} entries")
    return carry


def carry_dtype(parameter: Array, dtype: Dtype | None) -> np.dtype:
    """The dtype of the state, in a layer that has this parameter and computes in `dtype`."""
    return state_dtype(parameter, jnp.zeros((), dtype or jnp.float32))
