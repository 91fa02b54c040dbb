"""The programs whose exports are recorded."""

import functools

import jax
import numpy as np

import jax_ext
import selective
from cases.user_steps import CELLS as USER_CELLS
from mixtures import mixture
from problems import CELLS, EVERYTHING, MASKED_CELLS, STATIC_OPTIONS, problem, random_ids
from scans import bound, normal, operands_of
from subjects import OUR_TARGETS, SUBJECTS, Subject

PLATFORMS = ("cpu", "cuda")


def with_gradients(function, arguments):
    """The results, and then each inexact argument's gradient."""
    results, pull_back = jax.vjp(function, *arguments)
    gradients = pull_back(jax.tree.map(jax.lax.cos, results))
    return [*function(*arguments), *(d for d in gradients if d.dtype != jax.dtypes.float0)]


def _flat(op, arrays, **static):
    """A function of a list of arrays, which needs none of our types to be opened."""

    def function(*values):
        results = op(**dict(zip(arrays, values, strict=True)), **static)
        return [x for x in jax.tree.leaves(results) if x.dtype != bool]

    return function, list(map(jax.numpy.asarray, arrays.values()))


def _sequence_call(cell, **options):
    case = problem(cell, (3,), 7, 2, **options)
    static = {k: case.options.pop(k) for k in STATIC_OPTIONS if k in case.options}
    return _flat(case.op, case.operands | case.options, return_carry=True, **static)


def _row_conv():
    case = problem("conv", (3,), 7, 2, uses=("segment_ids",))
    return _flat(jax_ext.row_conv, case.operands | case.options)


def _potential(**options):
    return _flat(jax_ext.gmm_potential, mixture((3, 7, 2), 5, **options).operands)


def _ensemble():
    case = problem("tanh", (3,), 7, 2)
    op = jax.vmap(functools.partial(jax_ext.indrnn, activation="tanh"))
    return lambda x, u: [op(x, u)], [case.operands["x"], case.operands["x"][:, 0] / 2]


def _user_call(name, dtype="float32", **options):
    """With ids, a carry and resets, unless there are no `options`."""
    params, init, xs = operands_of(name, 19, (3,), 2, jax.numpy.dtype(dtype))
    leaves, tree = jax.tree.flatten((params, init, xs))
    if options:
        options |= {"segment_ids": random_ids(np.random.default_rng(0), (3,), 19).T}
        options |= {"reset_carry": np.array([False, True, False])}

    def function(*values):
        params, init, xs = tree.unflatten(values)
        carry = jax.tree.map(jax.lax.cos, init) if options else None
        step = bound(USER_CELLS[name].step, params)
        return jax.tree.leaves(jax_ext.scan(step, init, xs, initial_carry=carry, **options))

    return function, list(map(jax.numpy.asarray, leaves))


def _every_operation():
    """Of the format, on interleaved, complex, integer and bool arrays."""
    lax, jnp = jax.lax, jax.numpy
    unary = """neg abs floor ceil sqrt rsqrt cbrt exp expm1 log log1p logistic sin cos tan asin acos
        atan sinh cosh tanh asinh atanh erf erfc erf_inv"""
    binary = "add sub mul div rem min max pow atan2"

    def step(state, own):
        (h, count), (pair, z, done) = state, own
        x, y = 0.5 + 0.4 * lax.tanh(h + pair[..., 0]), 1.5 + lax.sin(pair[..., 1] + z.imag)
        terms = [getattr(lax, name)(x) for name in unary.split()]
        terms += [getattr(lax, name)(x, y) for name in binary.split()]
        fixed = lax.stop_gradient(pair[..., 0])
        terms += [lax.acosh(1 + y), jnp.rint(fixed), lax.nextafter(fixed, fixed + 1)]
        terms += [fixed.astype(dtype).astype(x.dtype) for dtype in ("float16", "bfloat16")]
        count = (count << 1 ^ fixed.view("int32") >> 20 | 1) & 255
        holds = done | (count == 3) | (count != 5) & (fixed < 0) & (fixed <= -1)
        h = jnp.where(holds, count.astype(x.dtype) / 256, sum(terms) / 40)
        return (h, count), [jnp.stack([h, x], -1), z * h.astype(z.dtype)]

    def function(pair, z):
        init = jnp.zeros(2, "float32"), jnp.zeros(2, "int32")
        return jax_ext.scan(step, init, (pair, z, z.real > 1))[1]

    return function, [normal(9, 2, 2), normal(9, 2, dtype="complex64")]


def _selective_call(uses, groups=(), dtype="float32", **static):
    arrays = selective.draw((3,), 19, 4, 3, uses, groups=groups, dtype=dtype)
    return _flat(selective.ours, arrays, delta_softplus=bool(uses), **static)


def _subject_call(name):
    subject = Subject(name)
    return _flat(lambda **arrays: subject(arrays), subject.draw(b=3, t=19))


def _version_4():
    names = [name for name in SUBJECTS if name.endswith("_entries")]
    return {name: functools.partial(_subject_call, name) for name in names}


def _version_3():
    everything = functools.partial(_selective_call, selective.EVERYTHING)
    return {
        "selective, every option": functools.partial(everything, reverse=True),
        "selective, groups, float64": functools.partial(everything, (2,), "float64"),
        "selective, bfloat16": functools.partial(everything, (), "bfloat16", time_major=True),
        "selective, symbolic": functools.partial(_selective_call, ("d", "z")),
    }


def _version_2():
    return {
        **{name: functools.partial(_user_call, name) for name in USER_CELLS if name != "advantage"},
        "wkv, every option": functools.partial(_user_call, "wkv", reverse=True),
        "slstm, every option, float64": functools.partial(
            _user_call, "slstm", "float64", reverse=False
        ),
        "linoss, bfloat16": functools.partial(_user_call, "linoss", "bfloat16"),
        "every operation": _every_operation,
    }


def _version_1():
    sequences = {}
    for index, cell in enumerate(CELLS):
        order = {"reverse": index % 2 == 1, "time_major": index % 3 == 1}
        sequences[f"{cell}, every option"] = cell, {"uses": EVERYTHING} | order
        sequences[f"{cell}, bfloat16"] = cell, {"dtype": "bfloat16"}
    for cell in MASKED_CELLS:
        for mask in ("bool", "float", "scalar"):
            sequences[f"{cell}, {mask} mask"] = cell, {"mask": mask, "uses": ("initial_carry",)}
    for cell in ("relu", "sru", "silu_conv"):
        for dtype in ("float16", "float64"):
            sequences[f"{cell}, {dtype}"] = cell, {"dtype": dtype, "uses": EVERYTHING}
    for cell, dtype in (("linear", "complex64"), ("constant", "complex128")):
        sequences[f"{cell}, {dtype}"] = cell, {"dtype": dtype, "uses": EVERYTHING}
    sequences["silu_conv, saved slopes, bfloat16"] = "silu_conv", {"taps": 33, "dtype": "bfloat16"}
    for cell in ("relu", "linear", "conv"):
        sequences[f"{cell}, symbolic"] = cell, {}
    return {
        name: functools.partial(_sequence_call, cell, **options)
        for name, (cell, options) in sequences.items()
    } | {
        "row_conv": _row_conv,
        "potential": _potential,
        "potential, each sigma": lambda: _potential(sigma=lambda rng, size: 0.2 + rng.random(size)),
        "potential, bfloat16": lambda: _potential(dtype="bfloat16"),
        "tanh, vmap": _ensemble,
    }


CALLS = {"v1": _version_1, "v2": _version_2, "v3": _version_3, "v4": _version_4}
"""For each format version, what makes each named function and its arguments."""


def is_double(name):
    return name.endswith(("float64", "complex128"))


def _widened(array):
    """NumPy's files cannot hold bfloat16."""
    return np.float32(array) if array.dtype == "bfloat16" else np.asarray(array)


def record_exports(path):
    entries = {}
    for name, make in CALLS[path.parent.name]().items():
        with jax.enable_x64(is_double(name)):
            function, arguments = make()
            types = arguments
            if name.endswith("symbolic"):
                shapes = ["b, t, _" if x.ndim == 3 else "..." for x in arguments]
                types = jax.export.symbolic_args_specs(arguments, shapes)
            for platform in PLATFORMS:
                options = {"platforms": [platform], "disabled_checks": OUR_TARGETS}
                exported = jax.export.export(jax.jit(function), **options)(*types)
                entries[f"{name}/{platform}"] = np.frombuffer(exported.serialize(1), np.uint8)
            results = with_gradients(function, arguments)
        for kind, arrays in (("argument", arguments), ("result", results)):
            entries |= {f"{name}/{kind} {n}": _widened(x) for n, x in enumerate(arrays)}
    np.savez_compressed(path, **entries)
