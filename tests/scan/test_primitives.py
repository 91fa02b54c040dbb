"""Each element-wise primitive in a kernel, against XLA's, with special values and derivatives."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_ext

pytestmark = pytest.mark.usefixtures("x64", "standard_promotion")


def named(module, names):
    """Those that this JAX has."""
    return {name: getattr(module, name) for name in names.split() if hasattr(module, name)}


def unary(functions):
    return {name: lambda x, _, f=f: f(x) for name, f in functions.items()}


TRANSCENDENTAL = named(
    lax,
    """exp exp2 expm1 log log2 log1p sqrt rsqrt logistic square neg abs sign
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh""",
)
POWERS = {f"power {n}": lambda x, n=n: lax.integer_pow(x, n) for n in (0, 1, 2, 5, -1, -2)}
REAL = {
    **unary(TRANSCENDENTAL | POWERS),
    **unary(named(lax, "floor ceil round cbrt erf erfc erf_inv is_finite one_minus_square")),
    **unary(named(lax, "sinpi cospi asinpi acospi atanpi exp2m1 log2p1")),
    **unary(named(jnp, "rint trunc signbit isnan isinf nan_to_num reciprocal sinc log10")),
    **unary(named(jax.nn, "relu relu6 softplus silu elu selu log_sigmoid hard_tanh mish")),
    **named(lax, "add sub mul div rem min max pow atan2 atan2pi nextafter eq ne lt le gt ge"),
    **named(jnp, "logaddexp hypot copysign heaviside fmax mod floor_divide isclose"),
    "gelu": lambda x, _: jax.nn.gelu(x, approximate=False),
    "clamp": lambda x, y: lax.clamp(-jnp.abs(y), x, jnp.abs(y)),
    "select": lambda x, y: jnp.select([x > 1, y > 1], [x, y], -1),
    "reduce_precision": lambda x, _: lax.reduce_precision(x, 5, 7),
}
COMPLEX = {
    **unary(TRANSCENDENTAL | POWERS | named(lax, "real imag conj")),
    **unary(named(jnp, "angle isfinite")),
    **named(lax, "add sub mul div pow eq ne"),
    **named(jnp, "minimum maximum"),
    "complex": lambda z, w: lax.complex(z.imag, w.real),
    "select": lambda z, w: jnp.where(z.real > 0, z, w),
    "a real factor": lambda z, w: z * w.real / w.imag,
    "a real exponent": lambda z, w: z**w.real,
    "to bool": lambda z, _: z.astype(bool),
}
INTEGER = {
    **unary(named(lax, "neg sign bitwise_not population_count clz square")),
    **named(
        lax, "add sub mul div rem min max eq ne lt le gt ge bitwise_and bitwise_or bitwise_xor"
    ),
    **named(lax, "shift_left shift_right_logical shift_right_arithmetic"),
    **named(jnp, "mod floor_divide"),
    "abs": lambda x, _: jnp.abs(x),
    "power": lambda x, y: x ** (y & 7),
    "select_n": lambda x, y: lax.select_n(jnp.mod(x, 3).astype("int32"), x, y, x + y),
}
BOOL = named(lax, "bitwise_and bitwise_or bitwise_xor eq ne lt le gt ge min max") | unary(
    named(lax, "bitwise_not")
)
INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]

ORDINARY = [0.3, -0.7, 0.9, 1.5, -2.5, 3.0, 7.25, -11.0, 1e-3]
SPECIAL = [0.0, -0.0, 0.5, 1.0, -1.0, 8.0, 100.0, -100.0, 1e-20, 1e30, np.inf, -np.inf, np.nan]


def pairs(values, dtype):
    return np.array(list(itertools.product(values, repeat=2)), dtype).T


def values_of(dtype):
    if dtype == "bool":
        return [False, True]
    if not jnp.issubdtype(dtype, jnp.integer):
        return ORDINARY + SPECIAL
    info = np.iinfo(dtype)
    candidates = [0, 1, -1, 2, 5, -7, 100, info.bits - 1, info.bits, info.min, info.max]
    return [value for value in candidates if info.min <= value <= info.max]


def in_kernel(functions):
    """On the state, at one step. `operands` is one pair for all functions, or a pair for each."""

    def run(*operands):
        def step(state, _):
            return state, in_xla(functions)(*state)

        assert jax_ext.explain(step, operands, None, 1).facts["After the kernel"] == "nothing"
        return {name: ys[0] for name, ys in jax_ext.scan(step, operands, None, 1)[1].items()}

    return run


def in_xla(functions):
    def run(*operands):
        own = itertools.cycle(zip(operands[::2], operands[1::2], strict=True))
        return {name: f(*next(own)) for name, f in functions.items()}

    return run


def assert_agree(actual, expected, ulps, floor=0.0):
    faults = []
    for name, other in expected.items():
        own, other = np.asarray(actual[name]), np.asarray(other)
        assert own.dtype == other.dtype, name
        agrees = own == other
        if jnp.issubdtype(own.dtype, jnp.inexact):
            info = jnp.finfo(own.dtype)
            own, other = (x.astype(complex if x.dtype.kind == "c" else float) for x in (own, other))
            tolerance = ulps * float(info.eps)
            # XLA flushes subnormal numbers to zero.
            atol = max(floor * tolerance, float(info.tiny))
            agrees = np.isclose(own, other, tolerance, atol, equal_nan=True)
        faults += [(name, at, own[at], other[at]) for at in np.flatnonzero(~agrees)[:2]]
    assert not faults, "\n".join(map(str, faults))


def groups(functions, size=24):
    items = list(functions.items())
    return [dict(items[start : start + size]) for start in range(0, len(items), size)]


def label(group):
    return next(iter(group))


def exactly(functions, *operands):
    """XLA's results in double precision, since its own in single are several ulps out."""
    wide = in_xla(functions)(*(x.astype(np.promote_types(x.dtype, "f8")) for x in operands))
    narrow = jax.eval_shape(in_xla(functions), *operands)
    with np.errstate(over="ignore"):
        return {name: np.asarray(x).astype(narrow[name].dtype) for name, x in wide.items()}


DEPEND_ON_DTYPE = ("nextafter", "nan_to_num", "sinc", "floor_divide", "pow", "mod")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("functions", groups(REAL), ids=label)
def test_real_values(functions, dtype):
    operands = pairs(values_of(dtype), dtype)
    own = {name: f for name, f in functions.items() if name in DEPEND_ON_DTYPE}
    expected = exactly(functions, *operands) | in_xla(own)(*operands)
    assert_agree(jax.jit(in_kernel(functions))(*operands), expected, ulps=32, floor=1e-2)


def differentiable(functions, dtype):
    with jax.numpy_dtype_promotion("standard"):
        types = jax.eval_shape(in_xla(functions), *pairs([1], dtype))
    floats = {name for name in functions if types[name].dtype.kind in "fc"}
    floats -= {"nextafter", "minimum", "maximum"}  # JAX has no rules for them.
    return {name: f for name, f in functions.items() if name in floats}


def derivatives(run, functions, operands):
    def total(operands):
        results = run(functions)(*operands).values()
        return sum(each.real.sum() + 2 * each.imag.sum() for each in results)

    gradients = jax.jit(jax.grad(total))([*operands] * len(functions))
    return dict(zip(itertools.product(functions, "xy"), gradients, strict=True))


@pytest.mark.parametrize("functions", groups(differentiable(REAL, "float32"), 8), ids=label)
def test_real_derivatives(functions):
    operands = pairs([*ORDINARY, 0.0, 1.0], "float64")
    actual, expected = (derivatives(run, functions, operands) for run in (in_kernel, in_xla))
    assert_agree(actual, expected, ulps=1000, floor=1)


def complex_pairs(dtype):
    parts = [0.3, -0.7, 1.5, -4.0, 1e-3]
    return pairs([complex(*each) for each in itertools.product(parts, repeat=2)], dtype)


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("functions", groups(COMPLEX, 16), ids=label)
def test_complex_values(functions, dtype):
    operands = complex_pairs(dtype)
    assert_agree(jax.jit(in_kernel(functions))(*operands), exactly(functions, *operands), 64, 1)


def test_complex_values_at_zero_on_the_cuts_and_far_out():
    names = ["sqrt", "log", "abs", "sign", "exp", "tanh", "asinh", "power 0", "angle"]
    functions = {name: COMPLEX[name] for name in names} | {"self": lambda z, _: z**z.real**0}
    values = np.array([0, -4, complex(-4, -0.0), 0.5j, 80, -300 + 1j, -3e30 + 4e30j], "complex64")
    actual = jax.jit(in_kernel(functions))(values, values)
    with np.errstate(divide="ignore"):
        expected = {name: getattr(np, name)(values) for name in [*names[:-3], "angle"]}
    expected |= {"asinh": np.arcsinh(values), "power 0": np.ones_like(values), "self": values}
    assert_agree(actual, expected, ulps=128, floor=1)


def test_a_complex_number_over_an_infinite_one_is_zero():
    functions = {"div": lambda z, w: z / w, "sigmoid": lambda z, _: jax.nn.sigmoid(z)}
    infinite = [complex(np.inf, 0), complex(-np.inf, np.inf), complex(np.nan, np.inf)]
    operands = np.full(3, -100 + 1j, "complex64"), np.array(infinite, "complex64")
    for result in jax.jit(in_kernel(functions))(*operands).values():
        np.testing.assert_array_equal(result, 0)


@pytest.mark.parametrize("functions", groups(differentiable(COMPLEX, "complex64"), 4), ids=label)
def test_complex_derivatives(functions):
    operands = complex_pairs("complex128")
    actual, expected = (derivatives(run, functions, operands) for run in (in_kernel, in_xla))
    assert_agree(actual, expected, ulps=10_000, floor=1)


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_integers_and_bools(dtype):
    functions, operands = BOOL if dtype == "bool" else INTEGER, pairs(values_of(dtype), dtype)
    actual, expected = (jax.jit(run(functions))(*operands) for run in (in_kernel, in_xla))
    assert_agree(actual, expected, ulps=0)


@pytest.mark.parametrize("dtype", [*INTEGERS, "bool", "float32", "float64"])
def test_casts(dtype):
    targets = [*INTEGERS, "bool", "bfloat16", "float16", "float32", "float64", "complex64"]
    casts = {to: lambda x, _, to=to: x.astype(to) for to in targets}
    if dtype != "bool":
        alike = (
            to for to in [*INTEGERS, "float32"] if np.dtype(to).itemsize == np.dtype(dtype).itemsize
        )
        casts |= {f"bits {to}": lambda x, _, to=to: x.view(to) for to in alike}
    values = np.array(values_of(dtype), dtype)
    actual, expected = (jax.jit(run(casts))(values, values) for run in (in_kernel, in_xla))
    assert_agree(actual, expected, ulps=0)
