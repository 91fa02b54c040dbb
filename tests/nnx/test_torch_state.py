"""Loading PyTorch state dicts. The loops here keep each library's own layout of weights."""

import ast
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_ext.nnx import (
    QRNN,
    RGLRU,
    SRU,
    Bidirectional,
    CausalConv,
    IndRNN,
    IndRNNRecurrence,
    MinGRU,
    QRNNLayer,
    RowConv,
    load_torch_state,
)
from problems import assert_close, assert_trees_close

BATCH, STEPS, IN, HIDDEN = 2, 6, 4, 5
X = np.random.default_rng(0).normal(size=(BATCH, STEPS, IN)).astype(np.float32)
RG_LRU_KEYS = {
    "transformers": "recurrent_param recurrent_gate_weight recurrent_gate_bias "
    "input_gate_weight input_gate_bias",
    "recurrentgemma": "a_param a_gate.w a_gate.b input_gate.w input_gate.b",
}

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def random_state(shapes):
    rng = np.random.default_rng(1)
    return {key: rng.uniform(-1, 1, shape).astype(np.float32) for key, shape in shapes.items()}


def fastai_state(windows=(2, 1), stacks=("layers",), gates=3, bias=True):
    shapes = {}
    for stack in stacks:
        for depth, window in enumerate(windows):
            width = window * (HIDDEN if depth else IN)
            shapes[f"{stack}.{depth}.linear.weight"] = (gates * HIDDEN, width)
            if bias:
                shapes[f"{stack}.{depth}.linear.bias"] = (gates * HIDDEN,)
    return random_state(shapes)


def fastai_layer_state():
    return random_state({"linear.weight": (3 * HIDDEN, 2 * IN), "linear.bias": (3 * HIDDEN,)})


def haste_state():
    return random_state({"kernel": (IN, HIDDEN), "recurrent_scale": (HIDDEN,), "bias": (HIDDEN,)})


def sru_state(hidden=IN, scale=3**0.5):
    blocks = 3 if hidden == IN else 4
    shapes = {"weight": (IN, hidden * blocks), "weight_c": (2 * hidden,), "bias": (2 * hidden,)}
    return random_state(shapes) | {"scale_x": np.float32([scale])}


def min_gru_state():
    return random_state({"to_hidden_and_gate.weight": (2 * HIDDEN, IN)})


def rg_lru_state(library="transformers"):
    shapes = [(IN,), *[(2, IN // 2, IN // 2), (2, IN // 2)] * 2]
    return random_state(dict(zip(RG_LRU_KEYS[library].split(), shapes, strict=True)))


def conv1d_state(taps=3):
    return random_state({"weight": (IN, 1, taps), "bias": (IN,)})


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def fastai_layer_loop(state, path, x, c=0, backward=False, keep=1):
    weight, bias = state[f"{path}linear.weight"], state.get(f"{path}linear.bias", 0)
    outputs = np.zeros((BATCH, STEPS, HIDDEN))
    neighbour = np.zeros(x[:, 0].shape)
    for t in reversed(range(STEPS)) if backward else range(STEPS):
        seen = np.concatenate([x[:, t], neighbour], axis=1)[:, : weight.shape[1]]
        z, f, *o = np.split(seen @ weight.T + bias, len(weight) // HIDDEN, axis=1)
        f = keep * sigmoid(f)
        c = f * np.tanh(z) + (1 - f) * c
        outputs[:, t] = sigmoid(o[0]) * c if o else c
        neighbour = x[:, t]
    return c, outputs


def fastai_loop(state, depths, stacks, hidden):
    """The states are interleaved: each depth's forward layer, then its backward one."""
    tops, finals = dict.fromkeys(stacks, X), []
    for depth in range(depths):
        for stack in stacks:
            c, tops[stack] = fastai_layer_loop(
                state, f"{stack}.{depth}.", tops[stack], hidden[len(finals)], stack == "layers_bwd"
            )
            finals.append(c)
    return np.stack(finals), np.concatenate(list(tops.values()), axis=-1)


def haste_loop(state, zoneout):
    h, outputs = np.zeros((BATCH, HIDDEN)), []
    for x in X.swapaxes(0, 1):
        new = np.tanh(x @ state["kernel"] + state.get("bias", 0) + state["recurrent_scale"] * h)
        h = zoneout * h + (1 - zoneout) * new
        outputs.append(h)
    return np.stack(outputs, axis=1)


def authors_loop(weight_hh):
    h, outputs = np.zeros((BATCH, IN)), []
    for x in X.swapaxes(0, 1):
        h = np.maximum(x + weight_hh * h, 0)
        outputs.append(h)
    return np.stack(outputs, axis=1)


def sru_loop(state):
    (v_f, v_r), (b_f, b_r) = np.split(state["weight_c"], 2), np.split(state["bias"], 2)
    c, outputs = 0, []
    for x in X.swapaxes(0, 1):
        z, f, r, *skip = np.moveaxis((x @ state["weight"]).reshape(BATCH, len(v_f), -1), -1, 0)
        f, r = sigmoid(f + v_f * c + b_f), sigmoid(r + v_r * c + b_r)
        c = f * c + (1 - f) * z
        outputs.append(r * c + (1 - r) * (skip[0] if skip else state["scale_x"] * x))
    return np.stack(outputs, axis=1)


def min_gru_loop(weight, h):
    outputs = []
    for x in X.swapaxes(0, 1):
        candidate, gate = np.split(x @ weight.T, 2, axis=1)
        h = h + sigmoid(gate) * (np.where(candidate < 0, sigmoid(candidate), candidate + 0.5) - h)
        outputs.append(h)
    return np.stack(outputs, axis=1)


def rg_lru_loop(a_param, a_weight, a_bias, input_weight, input_bias):
    def gate(x, weights, biases):
        heads = zip(np.split(x, len(weights), axis=1), weights, biases, strict=True)
        return sigmoid(np.concatenate([part @ w + b for part, w, b in heads], axis=1))

    outputs = []
    for x in X.swapaxes(0, 1):
        a = sigmoid(-a_param) ** (8 * gate(x, a_weight, a_bias))
        new = gate(x, input_weight, input_bias) * x
        outputs.append(a * outputs[-1] + np.sqrt(1 - a**2) * new if outputs else new)
    return np.stack(outputs, axis=1)


def conv1d_loop(weight, bias=0):
    """With taps - 1 zeros at each end."""
    taps = weight.shape[-1]
    padded = np.pad(X.mT, [(0, 0), (0, 0), (taps - 1, taps - 1)])
    windows = [padded[..., t : t + taps] for t in range(STEPS + taps - 1)]
    return np.stack([(window * weight[:, 0]).sum(-1) + bias for window in windows], axis=1)


def sru(hidden=IN, **options):
    return SRU(IN, hidden, rngs=nnx.Rngs(0), **options)


def min_gru(positive=True, use_bias=False):
    return MinGRU(IN, HIDDEN, positive=positive, use_bias=use_bias, rngs=nnx.Rngs(0))


def rg_lru(heads=2):
    return RGLRU(IN, heads, rngs=nnx.Rngs(0))


def causal_conv(taps=3, **options):
    return CausalConv(IN, taps, rngs=nnx.Rngs(0), **options)


def row_conv():
    return RowConv(IN, 2, rngs=nnx.Rngs(0))


def qrnn(**options):
    return QRNN(IN, HIDDEN, num_layers=2, rngs=nnx.Rngs(0), **options)


def qrnn_layer(**options):
    return QRNNLayer(IN, HIDDEN, window=2, rngs=nnx.Rngs(0), **options)


def indrnn(activation="tanh", **options):
    return IndRNN(IN, HIDDEN, activation=activation, rngs=nnx.Rngs(0), **options)


def recurrence(**options):
    return IndRNNRecurrence(IN, rngs=nnx.Rngs(0), **options)


def parameters(layer):
    return jax.tree.map(np.array, nnx.to_pure_dict(nnx.state(layer, nnx.Param)))


def refusal(layer, state, **options):
    """The problems that the error lists, having checked that the layer is as it was."""
    before = parameters(layer)
    with pytest.raises(ValueError, match=f"does not fit this {type(layer).__name__},") as error:
        load_torch_state(layer, state, **options)
    assert_trees_close(parameters(layer), before, 0)
    return str(error.value).split("\n  ")[1:]


class Tensor:
    """Refuses to become a NumPy array wherever a `torch.Tensor` does."""

    def __init__(self, data, requires_grad=False, on_gpu=False):
        self._data, self._requires_grad, self._on_gpu = data, requires_grad, on_gpu

    def detach(self):
        return Tensor(self._data, False, self._on_gpu)

    def cpu(self):
        return Tensor(self._data, self._requires_grad, False)

    def float(self):
        return Tensor(self._data.astype(np.float32), self._requires_grad, self._on_gpu)

    def numpy(self):
        if self._requires_grad:
            raise RuntimeError("requires grad")
        if self._on_gpu or self._data.dtype == jnp.bfloat16:
            raise TypeError("unsupported device or dtype")
        return self._data


def gpu_parameter(data):
    return Tensor(data, requires_grad=True, on_gpu=True)


@pytest.mark.parametrize("stacks", [("layers",), ("layers", "layers_bwd")], ids=len)
@pytest.mark.parametrize(
    ("options", "layout"),
    [
        ({}, {}),
        ({"window": 1, "use_bias": False}, {"windows": (1, 1), "bias": False}),
        ({"window": 2, "output_gate": False}, {"windows": (2, 2), "gates": 2}),
    ],
    ids=["defaults", "no_bias", "no_output_gate"],
)
def test_qrnn_matches_fastai(implementation, stacks, options, layout):
    state, both = fastai_state(stacks=stacks, **layout), len(stacks) == 2
    layer = qrnn(bidirectional=both, implementation=implementation, **options)
    load_torch_state(layer, state)

    hidden = random_state({"h": (2 * len(stacks), BATCH, HIDDEN)})["h"]
    starts = [(c, None) for c in hidden]
    start = (starts[0::2], starts[1::2]) if both else starts
    carry, outputs = layer(X, initial_carry=start, return_carry=True)
    carries = [part for pair in zip(*carry, strict=True) for part in pair] if both else carry
    finals = np.stack([c for c, _ in carries])
    assert_trees_close((finals, outputs), fastai_loop(state, 2, stacks, hidden))


@pytest.mark.parametrize("backward", [False, True])
def test_qrnn_layer_matches_fastai(implementation, backward):
    state = fastai_layer_state()
    layer = qrnn_layer(reverse=backward, keep_order=True, implementation=implementation)
    load_torch_state(layer, state)
    (c, _), outputs = layer(X, return_carry=True)
    assert_trees_close((c, outputs), fastai_layer_loop(state, "", X, backward=backward))


def test_a_square_weight_is_transposed_too():
    layer = QRNNLayer(2, 2, window=3, use_bias=False, rngs=nnx.Rngs(0))
    weight = np.arange(36).reshape(6, 6)
    load_torch_state(layer, {"linear.weight": weight})
    np.testing.assert_array_equal(layer.projection.kernel[...], weight.T)


@pytest.mark.parametrize(("use_bias", "zoneout"), [(True, 0), (False, 0), (True, 0.25)])
def test_indrnn_matches_haste(implementation, use_bias, zoneout):
    state = {key: value for key, value in haste_state().items() if use_bias or key != "bias"}
    layer = indrnn(use_bias=use_bias, zoneout=zoneout, implementation=implementation)
    load_torch_state(layer, state)
    layer.eval()
    assert_close(layer(X), haste_loop(state, zoneout), 1e-5)


@pytest.mark.parametrize("key", ["weight_hh", "indrnn_cell.weight_hh"])
def test_the_recurrence_matches_the_authors(implementation, key):
    state, layer = random_state({key: (IN,)}), recurrence(implementation=implementation)
    load_torch_state(layer, state)
    assert_close(layer(X), authors_loop(state[key]), 1e-5)


@pytest.mark.parametrize(
    ("hidden", "scale", "options"),
    [(IN, 3**0.5, {}), (IN, 1, {"rescale": False}), (HIDDEN, 1.5, {})],
    ids=["rescaled", "plain", "projected"],
)
def test_sru_matches_the_sru_package(hidden, scale, options):
    state, layer = sru_state(hidden, scale), sru(hidden, **options)
    load_torch_state(layer, state)
    assert_close(layer(X), sru_loop(state), 1e-5)


def test_min_gru_matches_lucidrains_and_takes_the_carry_as_it_is():
    state, layer, start = min_gru_state(), min_gru(), np.full((BATCH, HIDDEN), 2, np.float32)
    load_torch_state(layer, state)
    assert_close(layer(X, initial_carry=start), min_gru_loop(*state.values(), start), 1e-5)


@pytest.mark.parametrize("library", RG_LRU_KEYS)
def test_rg_lru_matches_recurrentgemma(library):
    state, layer = rg_lru_state(library), rg_lru()
    load_torch_state(layer, dict(sorted(state.items(), reverse=True)))
    assert_close(layer(X), rg_lru_loop(*state.values()), 1e-5)


@pytest.mark.parametrize("taps", [1, 3, IN])
def test_causal_conv_matches_the_start_of_a_padded_conv1d(taps):
    state, layer = conv1d_state(taps), causal_conv(taps)
    load_torch_state(layer, state)
    assert_close(layer(X), conv1d_loop(**state)[:, :STEPS], 1e-5)


def test_row_conv_matches_the_end_of_a_padded_conv1d():
    state, layer = {"weight": conv1d_state()["weight"]}, row_conv()
    load_torch_state(layer, state)
    assert_close(layer(X), conv1d_loop(**state)[:, -STEPS:], 1e-5)


def test_causal_conv_matches_recurrentgemma():
    state, layer = random_state({"w": (IN, IN), "b": (IN,)}), causal_conv(IN)
    load_torch_state(layer, state)
    assert_close(layer(X), conv1d_loop(state["w"].T[:, None], state["b"])[:, :STEPS], 1e-5)


@pytest.mark.parametrize(
    ("build", "state"),
    [
        (sru, sru_state()),
        (lambda: sru(HIDDEN), sru_state(HIDDEN)),
        (min_gru, min_gru_state()),
        (rg_lru, rg_lru_state()),
        (rg_lru, rg_lru_state("recurrentgemma")),
        (causal_conv, conv1d_state()),
        (causal_conv, random_state({"w": (3, IN), "b": (IN,)})),
    ],
    ids=["sru", "projected_sru", "min_gru", "hf_rg_lru", "rg_lru", "conv1d", "gemma_conv"],
)
def test_each_key_is_needed_in_its_own_shape(build, state):
    layer = build()
    assert refusal(layer, state | {"other": X}) == ["extra key 'other'"]
    for key, values in state.items():
        others = {name: each for name, each in state.items() if name != key}
        assert refusal(layer, others) == [f"missing key {key!r}"]
        assert refusal(layer, state | {key: values[None]}) == [
            f"{key!r} must have shape {values.shape}, got {(1, *values.shape)}"
        ]


@pytest.mark.parametrize("highway_bias", [None, -6.0, -1.0, 0.0, 0.123456789, 30.0])
def test_another_highway_scale_is_refused_with_options_that_fit(highway_bias):
    state = sru_state(scale=1 if highway_bias is None else np.sqrt(1 + 2 * np.exp(highway_bias)))
    [problem] = refusal(sru(highway_bias=-5.0), state)
    settings = (each.split("=") for each in problem.split("build it with ")[1].split(", "))
    layer = sru(**{name: ast.literal_eval(value) for name, value in settings})
    load_torch_state(layer, state)
    assert_close(layer(X), sru_loop(state), 1e-5)


@pytest.mark.parametrize("scale", [0, np.nan, np.inf])
def test_a_highway_scale_that_no_options_give(scale):
    [problem] = refusal(sru(), sru_state(scale=scale))
    assert problem.endswith("highway by 1.732051: no options give that scale")


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.float64])
def test_the_highway_scale_may_be_rounded_as_its_dtype_is(dtype):
    state, layer = {key: each.astype(dtype) for key, each in sru_state().items()}, sru()
    tensors = {key: gpu_parameter(each) for key, each in state.items()}
    load_torch_state(layer, tensors)
    np.testing.assert_array_equal(layer.v[...].ravel(), state["weight_c"].astype(np.float32))
    assert "scale_x is 1.73" in refusal(sru(highway_bias=-0.1), tensors)[0]


def test_options_that_we_lack_are_named():
    for layer, state, key, option in [
        (sru(), sru_state(), "weight_proj", "no n_proj"),
        (sru(), sru_state(), "layer_norm.weight", "no layer_norm"),
        (sru(), sru_state(), "custom_m.0.weight", "no custom_m"),
        (min_gru(), min_gru_state(), "to_out.weight", "no output projection"),
        (rg_lru(), rg_lru_state("recurrentgemma"), "a_imag_param", "no only_real=False"),
    ]:
        state = {f"rnn.{name}": each for name, each in (state | {key: X}).items()}
        [problem] = refusal(layer, state, prefix="rnn.")
        assert problem.startswith(f"extra key 'rnn.{key}': {type(layer).__name__} has {option}, ")

    assert "bidirectional=True" in refusal(sru(HIDDEN), sru_state(2 * HIDDEN))[-1]
    no_highway = sru_state(HIDDEN) | {"weight": np.ones((IN, 3 * HIDDEN))}
    assert "has_skip_term=False" in refusal(sru(HIDDEN), no_highway)[-1]
    dense = conv1d_state() | {"weight": np.ones((IN, IN, 3))}
    assert "mixes channels" in refusal(causal_conv(), dense)[-1]


def test_lucidrains_weights_are_refused_for_another_min_gru():
    assert refusal(min_gru(positive=False, use_bias=True), min_gru_state()) == [
        "its weights need positive=True, got False",
        "its weights need use_bias=False, got True",
    ]


def test_another_number_of_heads_is_refused():
    assert "'input_gate_bias' must have shape (1, 4), got (2, 2)" in refusal(
        rg_lru(heads=1), rg_lru_state()
    )


@pytest.mark.parametrize("wrap", [np.asarray, jnp.asarray, gpu_parameter])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("param_dtype", [jnp.float32, jnp.bfloat16])
def test_values_take_the_parameters_dtype(wrap, dtype, param_dtype):
    values, layer = X[0, 0].astype(dtype), recurrence(param_dtype=param_dtype)
    load_torch_state(layer, {"weight_hh": wrap(values)})
    assert isinstance(layer.u.get_value(), jax.Array)
    np.testing.assert_array_equal(np.asarray(layer.u[...]), values.astype(param_dtype), strict=True)


def test_float64_tensors_lose_nothing(x64):
    values, layer = np.full(IN, 1 + 2.0**-40), recurrence(param_dtype=jnp.float64)
    load_torch_state(layer, {"weight_hh": gpu_parameter(values)})
    np.testing.assert_array_equal(layer.u[...], values)


def test_values_are_copied():
    # JAX adopts host memory only if it is aligned, as PyTorch's is.
    memory = np.ones(IN + 16, np.float32)
    values, layer = memory[-memory.ctypes.data % 64 // 4 :][:IN], recurrence()
    load_torch_state(layer, {"weight_hh": Tensor(values)})
    values[:] = 2
    np.testing.assert_array_equal(layer.u[...], 1)


def test_a_parameter_keeps_its_sharding():
    sharding = NamedSharding(Mesh(jax.devices("cpu")[:2], ("d",)), PartitionSpec("d"))
    layer = recurrence()
    layer.u.set_value(jax.device_put(layer.u[...], sharding))
    load_torch_state(layer, {"weight_hh": X[0, 0]})
    assert layer.u[...].sharding == sharding
    np.testing.assert_array_equal(layer.u[...], X[0, 0])


def test_an_abstract_layer_is_filled():
    abstract, concrete = nnx.eval_shape(qrnn), qrnn()
    for layer in (abstract, concrete):
        load_torch_state(layer, fastai_state())
    assert_trees_close(parameters(abstract), parameters(concrete), 0)


def test_a_layer_is_filled_under_jit():
    layer = recurrence()
    nnx.jit(lambda layer: load_torch_state(layer, {"weight_hh": X[0, 0]}))(layer)
    np.testing.assert_array_equal(layer.u[...], X[0, 0])


def test_keys_outside_the_prefix_are_ignored():
    state = {"rnns.1.weight_hh": X[0, 0], "rnns.10.weight_hh": X[0, 1], "weight_hh": X, 7: None}
    layer = recurrence()
    load_torch_state(layer, state, prefix="rnns.1.")
    np.testing.assert_array_equal(layer.u[...], X[0, 0])
    assert len(state) == 4


def test_a_prefix_that_matches_nothing_is_pointed_out():
    assert refusal(recurrence(), {"module.rnn.weight_hh": X[0, 0]}, prefix="rnn.") == [
        "missing key 'rnn.weight_hh'",
        "no key starts with prefix 'rnn.': the first is 'module.rnn.weight_hh'",
    ]


def test_a_prefix_without_its_dot_is_pointed_out():
    problems = refusal(recurrence(), {"rnn.weight_hh": X[0, 0]}, prefix="rnn")
    assert problems[-1] == "prefix needs its final dot, as in 'rnn.'"


def test_a_highway_scale_of_one_has_two_causes():
    (problem,) = refusal(sru(), sru_state() | {"scale_x": np.ones(1)})
    assert "without has_skip_term has this same state, and cannot be loaded" in problem


@pytest.mark.parametrize("prefix", ["", "encoder."])
def test_one_error_names_every_problem(prefix):
    state = fastai_state(stacks=("layers", "layers_bwd")) | {"h0": X, "layers.2.linear.bias": X}
    del state["layers.1.linear.bias"], state["layers_bwd.0.linear.weight"]
    state["layers.0.linear.weight"] = state["layers.0.linear.weight"].T
    state["layers_bwd.1.linear.bias"] = np.zeros(1)
    state = {prefix + key: value for key, value in state.items()}
    assert refusal(qrnn(bidirectional=True), state, prefix=prefix) == [
        f"missing key '{prefix}layers.1.linear.bias'",
        f"missing key '{prefix}layers_bwd.0.linear.weight'",
        f"extra key '{prefix}h0'",
        f"extra key '{prefix}layers.2.linear.bias'",
        f"'{prefix}layers.0.linear.weight' must have shape (15, 8), got (8, 15)",
        f"'{prefix}layers_bwd.1.linear.bias' must have shape (15,), got (1,)",
    ]


@pytest.mark.parametrize("value", [None, "text", np.zeros(HIDDEN, complex), [[1], [1, 2]]])
def test_a_value_must_be_real_numbers(value):
    [problem] = refusal(indrnn(), haste_state() | {"bias": value})
    assert problem.startswith("'bias' must be an array of real numbers, got ")


def test_no_weights_are_dropped():
    assert refusal(indrnn(use_bias=False), haste_state()) == ["extra key 'bias'"]
    assert refusal(qrnn_layer(use_bias=False), fastai_layer_state()) == ["extra key 'linear.bias'"]
    assert refusal(causal_conv(use_bias=False), conv1d_state()) == ["extra key 'bias'"]
    assert refusal(row_conv(), conv1d_state()) == ["extra key 'bias'"]
    assert len(refusal(qrnn(), fastai_state(stacks=("layers", "layers_bwd")))) == 4
    both = random_state({"weight_hh": (IN,), "indrnn_cell.weight_hh": (IN,)})
    assert refusal(recurrence(), both) == ["extra key 'weight_hh'"]


def test_hastes_weights_are_refused_for_relu():
    assert refusal(indrnn("relu"), haste_state()) == [
        "Haste's weights need activation='tanh', got 'relu'"
    ]


def test_indrnn_and_its_base_class_do_not_share_keys(activation):
    assert refusal(indrnn(activation), {"weight_hh": np.ones(HIDDEN)}) == [
        "missing key 'kernel'",
        "missing key 'recurrent_scale'",
        "missing key 'bias'",
        "extra key 'weight_hh'",
    ]
    assert "missing key 'weight_hh'" in refusal(recurrence(activation=activation), haste_state())


def test_zoneout_warns_once_at_the_caller():
    with pytest.warns(UserWarning, match="fastai skips zoneout in evaluation") as caught:
        load_torch_state(qrnn(zoneout=0.25), fastai_state())
    assert [warning.filename for warning in caught] == [__file__]


def test_zoneout_still_loads_and_matches_salesforce(implementation):
    state, layer = fastai_layer_state(), qrnn_layer(zoneout=0.25, implementation=implementation)
    with pytest.warns(UserWarning, match="zoneout=0"):
        load_torch_state(layer, state)
    layer.eval()
    assert_close(layer(X), fastai_layer_loop(state, "", X, keep=0.75)[1], 1e-5)


def test_a_warning_raised_as_an_error_changes_nothing():
    layer = qrnn(zoneout=0.25)
    before = parameters(layer)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning):
        load_torch_state(layer, fastai_state())
    assert_trees_close(parameters(layer), before, 0)


def test_arguments_of_the_wrong_type():
    for layer in (nnx.Linear(1, 1, rngs=nnx.Rngs(0)), Bidirectional(indrnn(), indrnn()), None):
        with pytest.raises(TypeError, match=f"layer must be a QRNN, .* got {type(layer).__name__}"):
            load_torch_state(layer, haste_state())
    with pytest.raises(TypeError, match=r"state must be a mapping .* got str"):
        load_torch_state(indrnn(), "weights.pt")
    with pytest.raises(TypeError, match="prefix must be a string, got None"):
        load_torch_state(indrnn(), haste_state(), prefix=None)
