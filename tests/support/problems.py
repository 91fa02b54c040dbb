"""Seeded calls of each op, and their comparison with the oracle."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

import jax_ext
import oracle

# Relative L2 errors of values and of gradients.
TOLERANCES = {
    "float64": (1e-11, 1e-11),
    "float32": (1e-5, 1e-4),
    "complex128": (1e-11, 1e-11),
    "complex64": (1e-5, 1e-4),
    "bfloat16": (1e-2, 3e-2),
    "float16": (1e-2, 3e-2),
}
REAL_DTYPES = ("float64", "float32", "bfloat16", "float16")
DOUBLES = ("float64", "complex128")
STATIC_OPTIONS = ("activation", "output_gate", "positive", "reverse", "time_major", "grad_clip")
# Each cell's or filter's op, the options that select it, and the operand that has its steps.
CELLS = {
    "relu": ("indrnn", {"activation": "relu"}, "x"),
    "tanh": ("indrnn", {"activation": "tanh"}, "x"),
    "linear": ("linear_scan", {}, "b"),
    "constant": ("linear_scan", {}, "b"),
    "forget": ("forget_mult", {}, "x"),
    "fo_pool": ("qrnn_pool", {"output_gate": True}, "gates"),
    "f_pool": ("qrnn_pool", {"output_gate": False}, "gates"),
    "sru": ("sru", {}, "gates"),
    "tanh_sru": ("sru", {"activation": "tanh"}, "gates"),
    "min_gru": ("min_gru", {}, "gates"),
    "positive_gru": ("min_gru", {"positive": True}, "gates"),
    "rg_lru": ("rg_lru", {}, "x"),
    "conv": ("causal_conv", {}, "x"),
    "silu_conv": ("causal_conv", {"activation": "silu"}, "x"),
}
MASKED_CELLS = ("relu", "tanh", "fo_pool", "f_pool")


def _ramp(steps):
    shares = np.linspace(0, 1, len(steps)).reshape(-1, *[1] * (steps.ndim - 1))
    return (1 - shares) * steps[:1] + shares * steps[-1:]


# Each takes steps along the first axis. Errors cancel in white noise, and add up in these.
TEXTURES = {
    "with a mean": lambda steps: 0.99 * steps[:1] + 0.01 * steps,
    "constant": lambda steps: steps[:1],
    "slow": _ramp,
}


def cells_and(*masks):
    """Every cell without a mask, and those that take one with each of `masks`."""
    return [(cell, None) for cell in CELLS] + list(itertools.product(MASKED_CELLS, masks))


def assert_close(actual, expected, tolerance, name="value"):
    """NaNs and infinities must match. The rest is compared by its relative L2 error."""
    dtype = complex if np.iscomplexobj(actual) or np.iscomplexobj(expected) else float
    actual, expected = np.asarray(actual, dtype), np.asarray(expected, dtype)
    assert actual.shape == expected.shape, name
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite], err_msg=name)
    error, size = (
        np.linalg.norm(actual[finite] - expected[finite]),
        np.linalg.norm(expected[finite]),
    )
    assert error <= tolerance * size, f"{name}: error {error:.3g} on a norm of {size:.3g}"


def gate_by_gate(results):
    """Takes packed gradients apart, so that a large one cannot hide its neighbour's error."""
    results = dict(results)
    if "d_gates" in results and (channels := results["output"].shape[-1]):
        gates = results.pop("d_gates")
        blocks = np.split(gates, gates.shape[-1] // channels, -1)
        results |= {f"d_gates[{n}]": block for n, block in enumerate(blocks)}
    return results


def tolerance_of(name, result, dtype):
    tolerance = TOLERANCES[dtype][name.startswith("d_")]
    if name == "d_zoneout_mask":  # It is rounded to the mask's dtype, which may be narrower.
        return max(tolerance, float(jnp.finfo(result.dtype).eps))
    return tolerance


def assert_results_close(actual, expected, dtype="float32"):
    actual, expected = gate_by_gate(actual), gate_by_gate(expected)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], tolerance_of(name, actual[name], dtype), name)


def assert_trees_close(actual, expected, tolerance=1e-5):
    jax.tree.map(functools.partial(assert_close, tolerance=tolerance), actual, expected)


def slopes_of(loss, operand):
    """The gradient by central differences. `loss` takes no arguments, and reads `operand`."""
    slopes = np.zeros_like(operand)
    for index in np.ndindex(operand.shape):
        for sign in (1, -1):
            operand[index] += sign * 1e-6
            slopes[index] += sign * loss() / 2e-6
            operand[index] -= sign * 1e-6
    return slopes


def with_bare_carry(results):
    """`(carry, output)`, with only the state of an `RGLRUCarry`."""
    carry, output = results
    return carry.state if isinstance(carry, jax_ext.RGLRUCarry) else carry, output


def weakly_typed(values):
    """As `jnp.where(done, 0.0, 0.999)` is."""
    array = jnp.full(np.shape(values), 0.0).at[...].set(values)
    assert array.weak_type
    return array


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(function, static, operands, traced, cotangents):
    if "zoneout_mask" in traced and traced["zoneout_mask"].dtype != bool:
        operands = operands | {"zoneout_mask": traced["zoneout_mask"]}

    def op(operands):
        return with_bare_carry(function(**traced | operands, **dict(static), return_carry=True))

    (carry, output), pull_back = jax.vjp(op, operands)
    (gradients,) = pull_back((cotangents["carry"], cotangents["output"]))
    return {"output": output, "carry": carry} | {f"d_{k}": d for k, d in gradients.items()}


@dataclasses.dataclass
class Problem:
    cell: str
    operands: dict
    options: dict
    cotangents: dict
    weak: tuple = ()
    """The operands to pass with a weak type."""

    def __post_init__(self):
        self.op_name, selecting, self.data_name = CELLS[self.cell]
        self.op = getattr(jax_ext, self.op_name)
        self.options = selecting | self.options

    @property
    def dtype(self):
        return self.operands[self.data_name].dtype.name

    @property
    def per_step(self):
        """The names of the operands that have a time axis."""
        rank = self.operands[self.data_name].ndim
        return [
            name
            for name, x in self.operands.items()
            if x.ndim == rank and name not in ("w", "v", "bias", "initial_carry")
        ]

    def with_texture(self, texture):
        """Turns the white noise of each step's operands and cotangent into one of `TEXTURES`."""
        axis = 0 if self.options.get("time_major") else -2
        for array in (*map(self.operands.get, self.per_step), self.cotangents["output"]):
            steps = np.moveaxis(array, axis, 0)
            wide = steps.astype(complex if np.iscomplexobj(steps) else float)
            steps[...] = TEXTURES[texture](wide)
        if self.cell == "linear":
            self.operands["a"] *= self.operands["a"].dtype.type(0.8)  # or it would overflow
        if self.cell == "forget":
            # A steady input's rounding adds up over the state's memory: see docs/api.md.
            np.maximum(
                self.operands["f"], self.operands["f"].dtype.type(0.02), out=self.operands["f"]
            )
        return self.off_the_kink()

    def off_the_kink(self):
        """At ReLU's, rounding decides a whole gradient. That is not well-conditioned input."""
        while self.cell == "relu":
            loop = oracle.Loop("indrnn", self.operands, self.options)
            near = np.abs(loop.pre_activations()) < 2e-5
            if not near.any():
                break
            self.operands["x"][near] += self.operands["x"].dtype.type(0.25)
        return self

    def run(self, implementation):
        static = {k: v for k, v in self.options.items() if k in STATIC_OPTIONS}
        traced = {k: v for k, v in self.options.items() if k not in STATIC_OPTIONS}
        static = (*static.items(), ("implementation", implementation))
        operands = self.operands | {k: weakly_typed(self.operands[k]) for k in self.weak}
        return jax.device_get(_run(self.op, static, operands, traced, self.cotangents))

    def expected(self):
        if self.op_name == "causal_conv":
            return oracle.ShiftRegister(self.operands, self.options).results(self.cotangents)
        return oracle.Loop(self.op_name, self.operands, self.options).results(self.cotangents)

    def run_and_check_dtypes(self, implementation):
        with jax.enable_x64(self.dtype in DOUBLES):
            results = self.run(implementation)
        assert results["output"].dtype == self.dtype
        for name, operand in self.operands.items():
            assert results[f"d_{name}"].dtype == operand.dtype
        return results

    def check(self, implementation):
        results = self.run_and_check_dtypes(implementation)
        assert_results_close(results, self.expected(), self.dtype)
        return results


def random_ids(rng, batch, steps):
    """Runs of random lengths, with ids that come back and padding anywhere."""
    changes = rng.random((*batch, steps)) < max(3 / max(steps, 6), 0.02)
    choices = rng.integers(-1, 3, (*batch, steps + 1))
    return np.take_along_axis(choices, np.cumsum(changes, -1), -1).astype(np.int32)


def _in_random_phases(rng, values):
    """Complex numbers with these moduli."""
    phases = np.exp(2j * np.pi * rng.random(values.shape))
    return (values * phases).astype(np.result_type(values, np.complex64))


def _draw_operands(rng, cell, shape, dtype, state, uses, taps):
    def normal(blocks=1):
        return rng.normal(size=(*shape[:-1], blocks * shape[-1])).astype(dtype)

    weights = rng.uniform(-0.98, 0.98, shape[-1]).astype(state)
    takes_bias = cell in ("relu", "tanh", "conv", "silu_conv") and "bias" in uses
    bias = {"bias": rng.normal(size=shape[-1]).astype(state) / 4} if takes_bias else {}
    match cell:
        case "conv" | "silu_conv":
            w = rng.normal(size=(taps, shape[-1])) / np.sqrt(taps)
            return {"x": normal(), "w": w.astype(state)} | bias
        case "relu" | "tanh":
            return {"x": normal(), "u": weights} | bias
        case "linear":
            return {"a": rng.uniform(-1.2, 1.2, shape).astype(dtype), "b": normal()}
        case "constant":
            return {"a": weights, "b": normal()}
        case "forget":
            return {"x": normal(), "f": (rng.random(shape) ** 4).astype(dtype)}
        case "sru" | "tanh_sru":
            v, offsets = rng.uniform(-1, 1, (2, 2, shape[-1])).astype(state)
            return {"gates": normal(3), "skip": normal(), "v": v, "bias": offsets}
        case "rg_lru":
            return {"x": normal(), "gates": normal(2), "a_param": 3 * weights - 3}
    return {"gates": normal(3 if cell == "fo_pool" else 2)}


def problem(
    cell, batch, steps, channels, *, dtype="float32", mask=None, uses=(), taps=3, seed=0, **options
):
    """`uses` names the optional operands to draw, and `mask` a kind of zoneout mask."""
    rng = np.random.default_rng(seed)
    is_complex, dtype = dtype.startswith("complex"), jnp.finfo(dtype).dtype.name
    dtype, state = jnp.dtype(dtype), np.dtype(np.float64 if dtype == "float64" else np.float32)
    time_major = options.get("time_major", False)
    shape = (steps, *batch, channels) if time_major else (*batch, steps, channels)
    is_conv = cell.endswith("conv")
    carry_shape = (*batch, taps - 1, channels) if is_conv else (*batch, channels)
    carry_dtype = dtype if is_conv else state

    operands = _draw_operands(rng, cell, shape, dtype, state, uses, taps)
    if "initial_carry" in uses:
        operands["initial_carry"] = rng.normal(size=carry_shape).astype(carry_dtype)
    if "reset_carry" in uses:
        options["reset_carry"] = rng.random(batch) < 0.5
    if "seq_lengths" in uses:
        options["seq_lengths"] = rng.integers(steps // 3 - 1, steps + 3, batch).astype(np.int32)
    if "segment_ids" in uses:
        ids = random_ids(rng, batch, steps)
        options["segment_ids"] = np.moveaxis(ids, -1, 0) if time_major else ids
    if mask is not None:
        options["zoneout_mask"] = {
            "bool": lambda: rng.random(shape) < 0.7,
            "bool by step": lambda: rng.random((*shape[:-1], 1)) < 0.7,
            "float": lambda: rng.random(shape).astype(dtype),
            "float by channel": lambda: rng.random(channels).astype(np.float32),
            "scalar": lambda: 0.75,
        }[mask]()
    cotangents = {
        "output": rng.normal(size=shape).astype(dtype),
        "carry": rng.normal(size=carry_shape).astype(carry_dtype),
    }
    if is_complex:
        operands, cotangents = jax.tree.map(
            functools.partial(_in_random_phases, rng), (operands, cotangents)
        )
    return Problem(cell, operands, options, cotangents).off_the_kink()


EVERYTHING = ("bias", "initial_carry", "reset_carry", "seq_lengths", "segment_ids")


CHUNKED_IDS = np.int32(
    [
        [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        [0, 0, 0, 0, 0, 1, 1, 1, 0, 0, -1, -1],
        [-1, -1, -1, -1, -1, -1, 2, 2, -1, 2, 2, 2],
        [-1] * 12,
    ]
)


def resets(ids, steps, reverse):
    """Which rows' first valid step among `steps` would start from nothing in one whole call."""

    def starts_from_nothing(row):
        first = next((t for t in (steps[::-1] if reverse else steps) if row[t] >= 0), None)
        if first is None:
            return False
        before = row[:first:-1] if reverse else row[:first]
        return any(before >= 0) and before[-1] != row[first]

    return np.array([starts_from_nothing(row) for row in ids])
