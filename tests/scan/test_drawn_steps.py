"""Steps that Hypothesis writes agree with `lax.scan`. `--steps` says how many."""

import hypothesis
import jax
import numpy as np
import pytest
from jax import lax

import drawn_steps
import jax_ext
from scans import masked_scan, scanned, with_gradients

SHARES = 48


@pytest.mark.parametrize("share", range(SHARES))
def test_a_drawn_step(share, request, x64):
    """In double precision, so that no comparison falls on different sides in the two."""

    @hypothesis.seed(SHARES * int(request.config.option.hypothesis_seed) + share)
    @hypothesis.settings(max_examples=-(-request.config.option.steps // SHARES))
    @hypothesis.given(drawn_steps.steps())
    def agrees(step):
        operands, oracle = step.operands(), masked_scan if step.has_rows else lax.scan
        actual, expected = (
            jax.jit(with_gradients(scanned(scan, step, **step.static_options)))(*operands)
            for scan in (jax_ext.scan, oracle)
        )
        assert jax.tree.structure(actual) == jax.tree.structure(expected)
        for own, other in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
            # A gradient whose terms cancel is all rounding, so errors are measured against 1 too.
            atol = 1e-9 * (1 + np.abs(other).max())
            np.testing.assert_allclose(own, other, rtol=0, atol=atol, strict=True)

    agrees()
    jax.clear_caches()
