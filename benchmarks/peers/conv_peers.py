"""The peers of the convolutions. Each yields its settings, of which the best counts."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from harness.case import Case, Inputs
from harness.contender import (
    Contender,
    Peers,
    Skipped,
    from_torch,
    gpu_module,
    of_jax,
    of_torch,
    to_torch,
)


def _padding(case: Case, taps: int) -> tuple[int, int]:
    return (0, taps - 1) if case.op == "row_conv" else (taps - 1, 0)


def shifted_adds(case: Case) -> Iterator[Contender]:
    """With sums in float32 as we have them, and in the data's dtype."""

    def op(dtype: str, x: Array, *params: Array) -> Array:
        w, *bias = (param.astype(dtype) for param in params)
        padded = jnp.pad(x, [(0, 0), _padding(case, len(w)), (0, 0)])
        windows = (padded[:, tap : tap + x.shape[1]].astype(dtype) for tap in range(len(w)))
        terms = [window * w[tap][None, None] for tap, window in enumerate(windows)]
        return sum([*terms[1:], *(each[None, None] for each in bias)], terms[0]).astype(x.dtype)

    for dtype in sorted({"float32", case.dtype}):
        yield of_jax(functools.partial(op, dtype))


def conv_general_dilated(case: Case) -> Iterator[Contender]:
    def op(x: Array, w: Array, *bias: Array) -> Array:
        y = lax.conv_general_dilated(
            x,
            w[:, None].astype(x.dtype),
            window_strides=[1],
            padding=[_padding(case, len(w))],
            dimension_numbers=("NWC", "WIO", "NWC"),
            feature_group_count=x.shape[-1],
            precision="highest",
        )
        return sum((each[None, None] for each in bias), y).astype(x.dtype)

    yield of_jax(op)


def torch_conv1d(case: Case) -> Iterator[Contender]:
    """On data that is already `[B, D, T]`, with parameters in the data's dtype."""
    functional = gpu_module("torch.nn.functional")

    def op(x: Any, w: Any, *bias: Any) -> Any:
        y = functional.conv1d(x, w[:, None], *bias, padding=w.shape[1] - 1, groups=len(w))
        return y[..., -x.shape[-1] :] if case.op == "row_conv" else y[..., : x.shape[-1]]

    def turned(arrays: Any) -> Any:
        return jax.tree.map(lambda x: (x.mT if x.ndim > 1 else x).astype(case.dtype), arrays)

    yield of_torch(
        op,
        prepare=lambda inputs: to_torch(*turned(inputs[:2])),
        restore=lambda results: turned(from_torch(results)),
    )


def fla_conv(case: Case) -> Iterator[Contender]:
    """fla-core's Triton kernel, which is meant for short causal filters."""
    module = gpu_module("fla.modules.causal_conv1d")
    if case.op != "causal_conv":
        raise Skipped("has no lookahead")

    def prepare(inputs: Inputs) -> tuple[Any, Any]:
        x, w, bias = inputs.operands
        return to_torch((x, w.T, bias), inputs.cotangent)

    def restore(results: Any) -> tuple[Array, ...]:
        output, d_x, d_w, d_bias = from_torch(results)
        return output, d_x, d_w.T, d_bias

    yield of_torch(lambda *xs: module.causal_conv1d(*xs)[0], prepare=prepare, restore=restore)


IN_JAX: Peers = {"shifted adds": shifted_adds, "conv_general_dilated": conv_general_dilated}


def peers_of(case: Case) -> Peers:
    if case.option or case.shape_name == "odd":
        return {}
    return IN_JAX | {"torch conv1d": torch_conv1d, "fla conv": fla_conv}
