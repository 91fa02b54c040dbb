"""A call of each op, with all of its operands and options, in one form for the transform tests."""

import dataclasses
import functools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
from jax import P, lax

import jax_ext
from problems import random_ids, with_bare_carry


def _complex_scan(a, b, initial_carry, **options):
    """With real operands and results, as transforms such as `hessian` need."""
    a, b, start = (lax.complex(x * jnp.cos(x), x * jnp.sin(x)) for x in (a, b, initial_carry))
    results = jax_ext.linear_scan(a, b, initial_carry=start, **options)
    return jax.tree.map(lambda z: z.real + 2 * z.imag, results)


def _user_cell(x, gate, decay, initial_carry, return_carry, **options):
    """Two states, a derivative rule, a bool, and work on a parameter outside the kernel."""

    def step(state, own):
        (h, trace, is_odd), (x, gate) = state, own
        h = lax.broadcast_to_rank(jnp.cos(decay), h.ndim) * h + jax.nn.softplus(
            x - trace
        ) * jnp.where(is_odd, gate, 0.5)
        return (h, 0.5 * trace + jnp.tanh(h), ~is_odd), h * gate

    zeros = jnp.zeros_like(initial_carry[..., 0, :] if "num_segments" in options else initial_carry)
    init, start = (zeros, zeros + 1, zeros > 0), (initial_carry, jnp.sin(initial_carry), True)
    (h, trace, _), ys = jax_ext.scan(
        step, init, (x, gate), initial_carry=start, time_major=False, **options
    )
    return h + trace, ys


def _selective_scan(a, **others):
    return jax_ext.selective_scan(a=-a, **others, delta_softplus=True)


# Arrays' axes: b is the batch, t time and d channels, of which p holds a pair of blocks and g
# three. The sizes of the others are fixed.
_ROWS = {"initial_carry": "bd", "reset_carry": "b", "seq_lengths": "b", "segment_ids": "bt"}
_INDRNN = {"x": "btd", "u": "d", "bias": "d", "zoneout_mask": "btd"} | _ROWS
_SIZES = {"w": 4, "s": 3, "k": 5, "2": 2, "n": 3}
SUBJECTS = {
    "relu": (jax_ext.indrnn, _INDRNN),
    "tanh": (functools.partial(jax_ext.indrnn, activation="tanh", reverse=True), _INDRNN),
    "linear": (jax_ext.linear_scan, {"a": "btd", "b": "btd"} | _ROWS),
    "constant": (jax_ext.linear_scan, {"a": "d", "b": "btd", "initial_carry": "bd"}),
    "complex": (_complex_scan, {"a": "d", "b": "btd"} | _ROWS),
    "forget": (jax_ext.forget_mult, {"x": "btd", "f": "btd"} | _ROWS),
    "qrnn": (jax_ext.qrnn_pool, {"gates": "btg", "zoneout_mask": "btd"} | _ROWS),
    "sru": (
        functools.partial(jax_ext.sru, activation="tanh"),
        {"gates": "btg", "skip": "btd", "v": "2d", "bias": "2d"} | _ROWS,
    ),
    "min_gru": (functools.partial(jax_ext.min_gru, positive=True), {"gates": "btp"} | _ROWS),
    "rg_lru": (jax_ext.rg_lru, {"x": "btd", "gates": "btp", "a_param": "d"} | _ROWS),
    "user": (_user_cell, {"x": "btd", "gate": "btd", "decay": "d"} | _ROWS),
    "selective": (
        _selective_scan,
        dict.fromkeys(("x", "delta", "z"), "btd")
        | {"a": "dk", "b": "btk", "c": "btk", "d": "d", "delta_bias": "d"}
        | _ROWS
        | {"initial_carry": "bdk"},
    ),
    "causal": (
        functools.partial(jax_ext.causal_conv, activation="silu"),
        {"x": "btd", "w": "wd", "bias": "d"} | _ROWS | {"initial_carry": "bsd"},
    ),
    "row": (jax_ext.row_conv, {"x": "btd", "w": "wd", "segment_ids": "bt"}),
    "potential": (jax_ext.gmm_potential, {"x": "btd", "weight": "dk", "mu": "k", "sigma": "d"}),
}


def _with_entries(name):
    op, axes = SUBJECTS[name]
    carry = axes["initial_carry"].replace("b", "bn")
    own = {"initial_carry": carry, "reset_carry": "bn"}
    return functools.partial(op, num_segments=_SIZES["n"]), axes | own


SUBJECTS |= {f"{x}_entries": _with_entries(x) for x in ("tanh", "user", "selective", "causal")}
OUR_TARGETS = [
    jax.export.DisabledSafetyCheck.custom_call(f"jax_ext_{family}_{name}_v{version}")
    for family, version in [
        ("scan", 1),
        ("scan", 2),
        ("conv", 1),
        ("potential", 1),
        ("selective", 1),
    ]
    for name in ("forward", "backward")
]


@dataclasses.dataclass(frozen=True)
class Subject:
    name: str
    implementation: str = "kernel"

    @property
    def op(self):
        return self.name.removesuffix("_entries")

    @property
    def axes(self):
        return SUBJECTS[self.name][1]

    @property
    def result_axes(self):
        if "initial_carry" in self.axes:
            return self.axes["initial_carry"], "btd"
        return ("btd", "btd") if self.name == "potential" else ("btd",)

    @property
    def has_plain_tangents(self):
        return self.op in ("selective", "potential")

    def draw(self, b=2, t=9, d=2, seed=0, dtype="float32"):
        rng = np.random.default_rng(seed)
        sizes = _SIZES | {"b": b, "t": t, "d": d, "p": 2 * d, "g": 3 * d}

        def array(name, shape):
            match name:
                case "zoneout_mask" | "reset_carry":
                    return rng.random(shape) < (0.8 if name == "zoneout_mask" else 0.3)
                case "seq_lengths":
                    return rng.integers(2 * t // 3, t + 2, shape, np.int32)
                case "segment_ids":
                    return random_ids(rng, (b,), t)
                case "a_param":
                    return rng.uniform(-6, -1, shape).astype(dtype)
                case "a" | "f" | "u" | "weight" | "sigma":
                    return rng.uniform(0.5, 1, shape).astype(dtype)
            return (rng.normal(size=shape) / 2).astype(dtype)

        return {name: array(name, [sizes[a] for a in axes]) for name, axes in self.axes.items()}

    def __call__(self, arrays):
        """A tuple of arrays, with `result_axes`."""
        options = {"return_carry": True} if "initial_carry" in arrays else {}
        results = SUBJECTS[self.name][0](**arrays, **options, implementation=self.implementation)
        return with_bare_carry(results) if options else tuple(jax.tree.leaves(results))

    @functools.partial(jax.jit, static_argnums=0)
    def expected(self, arrays):
        """One plain call with its gradients, which the other tests hold to the oracles."""
        return with_gradients(self)(arrays)


def stack(trees, axis=0):
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis), *trees)


def floats_of(arrays):
    return {name: x for name, x in arrays.items() if jnp.issubdtype(x.dtype, jnp.floating)}


def with_gradients(op):
    """From a call's arrays to its results and every float's gradient, with no sum of a loss."""

    def run(arrays):
        results, pull_back = jax.vjp(lambda moved: op(arrays | moved), floats_of(arrays))
        return results, *pull_back(jax.tree.map(jnp.cos, results))

    return run


def specs_of(axes, **mesh_axes):
    """`PartitionSpec`s for a tree of axes, given the mesh axes that cut b, t and d."""
    return jax.tree.map(lambda letters: P(*map(mesh_axes.get, letters)), axes)


def cpu_mesh(kind, **sizes):
    types = tuple(getattr(jax.sharding.AxisType, each) for each in np.resize(kind, len(sizes)))
    devices = np.array(jax.devices("cpu")[: math.prod(sizes.values())])
    return jax.sharding.Mesh(devices.reshape(*sizes.values()), tuple(sizes), types)


def _shapes(types):
    return [tuple(map(int, re.findall(r"\d+", x))) for x in re.findall(r"\[([\d,]*)\]", types)]


def our_calls(compiled):
    """The pass and the results' shapes of each of our custom calls in a compiled module."""
    pattern = r'= (.*) custom-call\(.*custom_call_target="jax_ext_\w+_(\w+)_v\d"'
    return [(name, _shapes(types)) for types, name in re.findall(pattern, _main_lines(compiled))]


def _main_lines(compiled):
    """Without the work that entries add: lookups, and calls on the tables or for them alone."""
    lines = compiled.as_text().splitlines()
    return "\n".join(x for x in lines if not re.search("further_runs|segment_heads|/scatter", x))


def has_loop(compiled):
    return " while(" in _main_lines(compiled)


def forward_shapes(compiled):
    return {shapes[0] for name, shapes in our_calls(compiled) if name == "forward"}


def transfers(compiled):
    """The kind and the size of each array that a compiled module sends between devices."""
    pattern = r"= (.*) (all-\w+|collective-\w+|reduce-scatter)(?:-start)?\("
    found = re.findall(pattern, compiled.as_text())
    return [(kind, math.prod(shape)) for types, kind in found for shape in _shapes(types)]


def unpacked(name, **sizes):
    arrays = Subject(name).draw(**sizes)
    return {k: x for k, x in arrays.items() if k not in ("seq_lengths", "segment_ids")}
