"""The keywords that sequence ops share, for callers, for `help` and for type checkers."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Generic, Literal, ParamSpec, Protocol, TypedDict, TypeVar, Unpack, overload

from jax import Array
from jax.typing import ArrayLike

from jax_ext._core import checks
from jax_ext._core.checks import Implementation

Carry = TypeVar("Carry")
Own = ParamSpec("Own")


class _Shared(TypedDict, Generic[Carry], total=False):
    initial_carry: Carry | ArrayLike | None
    reset_carry: ArrayLike | None
    seq_lengths: ArrayLike | None
    segment_ids: ArrayLike | None
    num_segments: int | None
    reverse: bool
    time_major: bool
    implementation: Implementation


class SequenceOptions(_Shared[Carry], total=False):
    """`SequenceOp` types the calls that return a carry."""

    return_carry: Literal[False]


class _OfAnyOp(_Shared[Carry], total=False):
    """An overload cannot add a keyword to an op's own, so it has to allow those of every op."""

    activation: str | None
    zoneout_mask: ArrayLike | None
    grad_clip: float | None
    output_gate: bool
    positive: bool
    d: ArrayLike | None
    z: ArrayLike | None
    delta_bias: ArrayLike | None
    delta_softplus: bool


class SequenceOp(Protocol[Own, Carry]):
    @overload
    def __call__(self, *operands: Own.args, **options: Own.kwargs) -> Array: ...
    @overload
    def __call__(
        self, *operands: Any, return_carry: Literal[True], **options: Unpack[_OfAnyOp[Carry]]
    ) -> tuple[Carry, Array]: ...
    @overload
    def __call__(
        self, *operands: Any, return_carry: bool, **options: Unpack[_OfAnyOp[Carry]]
    ) -> Array | tuple[Carry, Array]: ...


_ANNOTATIONS = _Shared.__annotations__ | {"return_carry": bool}
_DEFAULTS = {name: False if kind is bool else None for name, kind in _ANNOTATIONS.items()}


def of_sequences(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that `Sequences.checked` takes. `sequence_op` has checked the other two."""
    return {n: x for n, x in options.items() if n not in ("return_carry", "implementation")}


def sequence_op(op: Callable[Own, Array | tuple[Carry, Array]]) -> SequenceOp[Own, Carry]:
    """For an op whose signature ends in `**options`. It gets every one of them, and no other."""
    *own, _ = (signature := inspect.signature(op)).parameters.values()
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    shared = [
        keyword(name, default=_DEFAULTS[name], annotation=x) for name, x in _ANNOTATIONS.items()
    ]
    signature = signature.replace(parameters=own + shared)

    @functools.wraps(op)
    def with_options(*operands: Any, **keywords: Any) -> Any:
        if unknown := keywords.keys() - signature.parameters.keys():
            raise TypeError(f"{op.__name__}() got an unexpected keyword argument {min(unknown)!r}")
        keywords = _DEFAULTS | keywords
        checks.implementation(keywords["implementation"])
        keywords["return_carry"] = checks.flag("return_carry", keywords["return_carry"])
        return op(*operands, **keywords)

    checked: Any = with_options
    checked.__signature__ = signature
    checked.__annotations__ = {
        n: x for n, x in op.__annotations__.items() if n != "options"
    } | _ANNOTATIONS
    return checked
