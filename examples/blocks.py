"""Residual stacks around each recurrent cell, for char_lm.py."""

from collections.abc import Callable
from typing import Any

import jax
from flax import nnx
from jax import Array

from jax_ext.nnx import RGLRU, SRU, CausalConv, Mamba, MinGRU

HEADS = 4
CONV_WIDTH = 4
# With no convolution before it, an RG-LRU needs short memories to tell the last characters apart.
MIXED_MEMORY = nnx.initializers.normal(2.0)

Carry = Any


class GriffinMixer(nnx.Module):
    """Griffin's recurrent block (De et al., 2024): a convolution and an RG-LRU, gated by a GELU."""

    def __init__(self, features: int, *, rngs: nnx.Rngs, **options: Any) -> None:
        self.gate = nnx.Linear(features, features, rngs=rngs)
        self.value = nnx.Linear(features, features, rngs=rngs)
        self.conv = CausalConv(features, CONV_WIDTH, rngs=rngs, **options)
        self.rg_lru = RGLRU(features, HEADS, rngs=rngs, **options)

    def initialize_carry(self, input_shape: tuple[int, ...]) -> Carry:
        return self.conv.initialize_carry(input_shape), self.rg_lru.initialize_carry(input_shape)

    def __call__(self, x: Array, *, initial_carry: Carry, **options: Any) -> tuple[Carry, Array]:
        window, y = self.conv(self.value(x), initial_carry=initial_carry[0], **options)
        state, y = self.rg_lru(y, initial_carry=initial_carry[1], **options)
        return (window, state), y * jax.nn.gelu(self.gate(x))


MIXERS: dict[str, Callable[..., Any]] = {
    "sru": lambda features, **options: SRU(features, features, **options),
    "min_gru": lambda features, **options: MinGRU(features, features, **options),
    "rg_lru": lambda features, **options: RGLRU(features, HEADS, a_init=MIXED_MEMORY, **options),
    "griffin": GriffinMixer,
    "mamba": Mamba,
}


class Block(nnx.Module):
    """A mixer along time, then a perceptron along channels. Each adds to its input."""

    def __init__(self, mixer: Any, features: int, dropout: float, rngs: nnx.Rngs) -> None:
        self.norm = nnx.RMSNorm(features, rngs=rngs)
        self.mixer = mixer
        self.output = nnx.Linear(features, features, rngs=rngs)
        self.perceptron = nnx.Sequential(
            nnx.RMSNorm(features, rngs=rngs),
            nnx.Linear(features, features, rngs=rngs),
            jax.nn.gelu,
            nnx.Linear(features, features, rngs=rngs),
        )
        self.dropout = nnx.Dropout(dropout, rngs=rngs)

    def __call__(self, carry: Carry, x: Array, **options: Any) -> tuple[Carry, Array]:
        carry, mixed = self.mixer(self.norm(x), initial_carry=carry, **options)
        x += self.dropout(self.output(mixed))
        return carry, x + self.dropout(self.perceptron(x))


class ResidualStack(nnx.Module):
    """Built and called as `jax_ext.nnx.QRNN` is. `options` go to the recurrent layers."""

    def __init__(
        self,
        cell: str,
        in_features: int,
        features: int,
        *,
        num_layers: int,
        dropout: float,
        rngs: nnx.Rngs,
        **options: Any,
    ) -> None:
        self.widen = nnx.Linear(in_features, features, rngs=rngs)
        mixers = [MIXERS[cell](features, rngs=rngs, **options) for _ in range(num_layers)]
        self.blocks = nnx.List([Block(mixer, features, dropout, rngs) for mixer in mixers])
        self.norm = nnx.RMSNorm(features, rngs=rngs)

    def initialize_carry(self, input_shape: tuple[int, ...]) -> Carry:
        shape = (*input_shape[:-1], self.widen.out_features)
        return [block.mixer.initialize_carry(shape) for block in self.blocks]

    def __call__(self, x: Array, *, initial_carry: Carry, **options: Any) -> tuple[Carry, Array]:
        x, carries = self.widen(x), []
        for block, start in zip(self.blocks, initial_carry, strict=True):
            carry, x = block(start, x, **options)
            carries.append(carry)
        return carries, self.norm(x)
