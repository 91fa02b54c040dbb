"""The QRNN layers."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from jax_ext.nnx import QRNN, Bidirectional, QRNNLayer
from problems import CHUNKED_IDS as IDS
from problems import assert_close, assert_trees_close, resets

X = np.random.default_rng(0).normal(size=(4, 12, 3)).astype(np.float32)
LENGTHS = np.int32([1, 9, 12, 5])


def make(kind=QRNNLayer, seed=0, **options):
    return kind(3, 5, bias_init=nnx.initializers.normal(1), rngs=nnx.Rngs(seed), **options)


def random_carry(layer):
    rng = np.random.default_rng(1)
    return jax.tree.map(
        lambda x: rng.normal(size=x.shape).astype("f4"), layer.initialize_carry((4, 3))
    )


def loop(layer, ids, carry, reset, reverse):
    """One row and one step at a time, with a list for the window."""
    kernel, bias = (np.float64(p[...]) for p in (layer.projection.kernel, layer.projection.bias))
    outputs, finals = np.zeros((4, 12, 5)), []
    for row in range(4):
        nothing = np.zeros(5), [np.zeros(3)] * (layer.window - 1)
        start = carry[0][row], [] if carry[1] is None else list(carry[1][row])
        c, earlier = nothing if reset[row] else start
        started, last_id = False, -1
        for t in range(12)[:: -1 if reverse else 1]:
            if ids[row, t] >= 0:
                if started and ids[row, t] != last_id:
                    c, earlier = nothing
                z, f, *o = (np.concatenate([X[row, t], *earlier[::-1]]) @ kernel + bias).reshape(
                    -1, 5
                )
                c = c + (np.tanh(z) - c) / (1 + np.exp(-f))
                outputs[row, t] = c / (1 + np.exp(-o[0])) if o else c
                earlier, started = [*earlier, X[row, t]][1:], True
            last_id = ids[row, t]
        finals.append((c, np.reshape(earlier, (-1, 3))))
    c, previous = map(np.stack, zip(*finals, strict=True))
    return (c, previous if layer.window > 1 else None), outputs


@pytest.mark.pairwise
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("packing", ["none", "lengths", "both"])
@pytest.mark.parametrize(("window", "time_major"), [(1, False), (2, True), (4, False), (14, True)])
def test_a_layer_matches_a_loop(implementation, window, time_major, packing, reverse):
    layer = make(window=window, output_gate=window != 4, implementation=implementation)
    carry, reset = random_carry(layer), np.array([False, True, False, False])
    ids, options = IDS if packing == "both" else np.zeros_like(IDS), {}
    if packing != "none":
        ids = np.where(np.arange(12) < LENGTHS[:, None], ids, -1)
        options["seq_lengths"] = LENGTHS
    if packing == "both":
        options["segment_ids"] = IDS.T if time_major else IDS
    x = np.where(ids[..., None] < 0, np.nan, X)

    @nnx.jit
    def run(layer, x):
        flags = {
            "reverse": reverse,
            "time_major": time_major,
            "keep_order": True,
            "return_carry": True,
        }
        return layer(x, initial_carry=carry, reset_carry=reset, **flags, **options)

    final, outputs = run(layer, x.swapaxes(0, 1) if time_major else x)
    outputs = outputs.swapaxes(0, 1) if time_major else outputs
    assert_trees_close((final, outputs), loop(layer, ids, carry, reset, reverse))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("cuts", [(0, 5, 5, 6, 12), tuple(range(13))])
def test_chunks_give_one_calls_values_and_gradients(cuts, reverse):
    stack = make(QRNN, num_layers=2, window=3, reverse=reverse, keep_order=True, return_carry=True)
    order, x = -1 if reverse else 1, np.where(IDS[..., None] < 0, np.nan, X)

    def run(cuts):
        def loss(stack, x, carry):
            outputs = []
            for start, stop in list(itertools.pairwise(cuts))[::order]:
                options = {
                    "reset_carry": resets(IDS, range(start, stop), reverse),
                    "segment_ids": IDS[:, start:stop],
                }
                carry, y = stack(x[:, start:stop], initial_carry=carry, **options)
                outputs.append(y)
            results = carry, jnp.concatenate(outputs[::order], axis=1)
            return sum(jnp.sin(leaf).sum() for leaf in jax.tree.leaves(results)), results

        return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(stack, x, random_carry(stack))

    whole = run((0, 12))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(whole))
    assert_trees_close(run(cuts), whole)


def test_either_part_of_the_carry_may_be_none():
    layer = make(window=2)
    (c, previous), (zero_c, zeros) = random_carry(layer), layer.initialize_carry((4, 3))
    for partial, full in (((c, None), (c, zeros)), ((None, previous), (zero_c, previous))):
        np.testing.assert_array_equal(layer(X, initial_carry=partial), layer(X, initial_carry=full))


@pytest.mark.usefixtures("standard_promotion")
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_stepping_inside_scan_matches_one_call(dtype):
    stack = make(QRNN, num_layers=2, dtype=dtype, time_major=True, return_carry=True)
    x = X.swapaxes(0, 1).astype(dtype)
    start = stack.initialize_carry((4, 3))
    carry, outputs = jax.lax.scan(lambda c, x: stack(x[None], initial_carry=c), start, x)
    assert outputs.dtype == dtype
    assert_trees_close((carry, outputs[:, 0]), stack(x), 1e-5 if dtype == jnp.float32 else 1e-2)


def test_two_directions_are_two_stacks_joined_at_the_top():
    stack = make(QRNN, num_layers=2, bidirectional=True)
    start, options = (
        random_carry(stack),
        {"segment_ids": IDS, "return_carry": True, "keep_order": True},
    )
    carries, tops = [], []
    for reverse, layers in ((False, stack.layers), (True, stack.backward_layers)):
        first, x = layers[0](X, initial_carry=start[reverse][0], reverse=reverse, **options)
        second, x = layers[1](x, initial_carry=start[reverse][1], reverse=reverse, **options)
        carries.append((first, second))
        tops.append(x)
    expected = tuple(carries), np.concatenate(tops, -1)
    assert_trees_close(stack(X, initial_carry=start, segment_ids=IDS, return_carry=True), expected)


def test_a_stack_fits_both_bidirectional_wrappers():
    stacks = make(QRNN, 0), make(QRNN, 1)
    flax, ours = (
        wrapper(*stacks)(X, seq_lengths=LENGTHS) for wrapper in (nnx.Bidirectional, Bidirectional)
    )
    np.testing.assert_array_equal(flax, ours)
    assert_close(ours[1, :9, 5:], stacks[1](X[1, 8::-1])[::-1], 1e-5)


@pytest.mark.parametrize(("window", "rows"), [(None, [6, 5]), (3, [9, 15])])
def test_the_stored_state_keeps_its_names_and_shapes(window, rows):
    stack = make(QRNN, num_layers=2, window=window, bidirectional=True, use_bias=False, dropout=0.1)
    shapes = {".".join(map(str, path)): x.shape for path, x in nnx.to_flat_state(nnx.state(stack))}
    assert shapes == {"dropout.rngs.count": (), "dropout.rngs.key": ()} | {
        f"{name}.{depth}.projection.kernel": (rows[depth], 15)
        for name in ("layers", "backward_layers")
        for depth in range(2)
    }


def test_a_stacks_layers_can_be_replaced():
    stack = make(QRNN, num_layers=2)
    stack.layers[1] = QRNNLayer(5, 7, window=3, output_gate=False, rngs=nnx.Rngs(1))
    outputs = stack(X, initial_carry=stack.initialize_carry((4, 3)))
    np.testing.assert_array_equal(outputs, stack.layers[1](stack.layers[0](X)))


def test_dropout_acts_between_layers_only():
    for num_layers, changes in ((1, False), (2, True)):
        stack = make(QRNN, num_layers=num_layers, dropout=0.5)
        trained = stack(X)
        stack.eval()
        assert trained.all()
        assert bool((trained != stack(X)).any()) == changes
        np.testing.assert_array_equal(stack(X), stack(X))


def test_zoneout_never_lifts_a_gate_past_1():
    saturated = {"kernel_init": nnx.initializers.zeros, "bias_init": nnx.initializers.constant(30)}
    layer = QRNNLayer(1, 4000, zoneout=0.25, rngs=nnx.Rngs(0), **saturated)
    outputs = np.round(layer(jnp.ones((1, 1))), 5)
    assert set(np.unique(outputs)) == {0, 1}
    assert abs(outputs.mean() - 0.75) < 0.03
    layer.eval()
    np.testing.assert_allclose(layer(jnp.ones((1, 1))), 0.75, rtol=1e-6)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: make(window=0), ValueError, "window must be at least 1, got 0"),
        (lambda: make(QRNN, num_layers=0), ValueError, "num_layers must be at least 1"),
        (lambda: make(QRNN, dropout=2), ValueError, "dropout must be a probability"),
        (lambda: make()(X, initial_carry=np.ones((4, 5))), TypeError, r"pair \(c, previous\)"),
        (lambda: make(window=2)(X, initial_carry=(None, X)), ValueError, r"to \(4, 1, 3\)"),
        (lambda: make(QRNN)(X, initial_carry=(None, None)), ValueError, "one a layer, got 2"),
    ],
)
def test_bad_arguments(action, error, message):
    with pytest.raises(error, match=message):
        action()


@pytest.mark.usefixtures("standard_promotion")
def test_equal_steps_in_bfloat16_give_each_gate_its_gradient(implementation):
    x = jnp.broadcast_to(jax.random.normal(jax.random.key(0), (32,)), (2048, 32))

    def by_gate(**options):
        layer = QRNNLayer(32, 32, rngs=nnx.Rngs(0), **options)
        gradients = nnx.grad(lambda layer: layer(x).astype("float32").sum())(layer)
        return np.split(gradients["projection"]["kernel"][...], 3, -1)

    assert_trees_close(by_gate(dtype=jnp.bfloat16, implementation=implementation), by_gate(), 3e-2)


def test_a_stacks_implementation_can_be_set_later():
    stack = make(QRNN, num_layers=2, bidirectional=True)
    for implementation, calls in (("xla", False), (None, True)):
        stack.implementation = implementation
        program = jax.jit(lambda stack: stack(X)).lower(stack).as_text()
        assert ("custom_call @jax_ext" in program) == calls
    with pytest.raises(ValueError, match="implementation must be one of"):
        stack.implementation = "gpu"


@pytest.mark.parametrize("flag", ["time_major", "reverse"])
def test_a_stack_does_not_overrule_a_layer_in_silence(flag):
    stack = make(QRNN)
    stack.layers[0] = make(**{flag: True})
    with pytest.raises(ValueError, match=f"a layer of this QRNN has {flag}=True"):
        stack(X)
    np.testing.assert_array_equal(stack(X, **{flag: True}), stack.layers[0](X))
