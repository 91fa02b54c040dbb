"""Loading PyTorch state dicts. The loops here keep each library's own layout of weights."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_ext.nnx import QRNN, Bidirectional, IndRNN, IndRNNRecurrence, QRNNLayer, load_torch_state
from problems import assert_close, assert_trees_close

BATCH, STEPS, IN, HIDDEN = 2, 6, 4, 5
X = np.random.default_rng(0).normal(size=(BATCH, STEPS, IN)).astype(np.float32)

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
