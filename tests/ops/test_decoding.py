"""One step under default settings updates a donated carry in place."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from subjects import Subject, unpacked

pytestmark = pytest.mark.fastest


@pytest.mark.optimized
@pytest.mark.parametrize(
    "name",
    ["selective", *(pytest.param(x, marks=pytest.mark.gpu) for x in ("relu", "rg_lru", "sru"))],
)
def test_decoding_copies_no_donated_state(name):
    """A CPU's XLA copies a state that two results read, in plain JAX too."""
    arrays = unpacked(name, b=8, t=1, d=256)
    carry = arrays.pop("initial_carry")

    def step(carry, arrays):
        carry, y = Subject(name, None)(arrays | {"initial_carry": carry})
        return carry, jnp.sin(y)

    text = jax.jit(step, donate_argnums=0).lower(carry, arrays).compile().as_text()
    entry = text[text.index("\nENTRY") :]
    moved = re.findall(r"%\S*(?:copy|transpose)\S* = f32\[([\d,]+)\]", entry)
    assert carry.size not in [np.prod([*map(int, shape.split(","))]) for shape in moved]
