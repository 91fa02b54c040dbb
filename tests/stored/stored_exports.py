"""The programs whose exports are recorded."""

import functools

import jax
import numpy as np

import jax_ext
from mixtures import mixture
from problems import CELLS, EVERYTHING, MASKED_CELLS, STATIC_OPTIONS, problem
from subjects import OUR_TARGETS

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


def _calls():
    """By name, what makes each function and its arguments."""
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


def is_double(name):
    return name.endswith(("float64", "complex128"))


def _widened(array):
    """NumPy's files cannot hold bfloat16."""
    return np.float32(array) if array.dtype == "bfloat16" else np.asarray(array)


def record_exports(path):
    entries = {}
    for name, make in _calls().items():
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
