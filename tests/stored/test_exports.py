"""Exported programs from earlier releases open whole, and give what they gave."""

import dataclasses
import functools
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import selective
from jax_ext import _native
from problems import TOLERANCES, assert_close, problem
from stored_exports import PLATFORMS, is_double, with_gradients

ENTRIES = {}
for path in sorted(Path(__file__).parent.glob("v*/exports.npz")):
    with np.load(path) as archive:
        ENTRIES |= {f"{path.parent.name} {key}": array for key, array in archive.items()}
EXPORTS = [key.removesuffix("/cpu") for key in ENTRIES if key.endswith("/cpu")]


def opened(name, platform):
    return jax.export.deserialize(bytearray(ENTRIES[f"{name}/{platform}"]))


def recorded(name, kind):
    return [x for key, x in ENTRIES.items() if key.startswith(f"{name}/{kind} ")]


def on_the_cpu(exported):
    return dataclasses.replace(
        exported, platforms=("cpu",), _get_vjp=lambda _: on_the_cpu(exported.vjp())
    )


def run(exported, arguments):
    """Both platforms take the same calls, so without a GPU the CPU runs CUDA's programs."""
    if exported.platforms == ("cuda",) and jax.default_backend() != "gpu":
        exported = on_the_cpu(exported)
    with jax.default_device(jax.devices(*exported.platforms)[0]):
        return jax.jit(functools.partial(with_gradients, exported.call))(arguments)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_gives_its_recorded_results_and_gradients(name, platform):
    with jax.enable_x64(is_double(name)):
        exported = opened(name, platform)
        typed = zip(recorded(name, "argument"), exported.in_avals, strict=True)
        results = run(exported, [x.astype(aval.dtype) for x, aval in typed])
    tolerances = TOLERANCES[exported.out_avals[-1].dtype.name]
    for index, pair in enumerate(zip(results, recorded(name, "result"), strict=True)):
        assert_close(*pair, tolerances[index >= len(exported.out_avals)], f"result {index}")


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("cell", ["relu", "linear", "conv"])
def test_a_symbolic_export_brings_scratch_that_serves_long_rows(cell, platform):
    case = problem(cell, (1,), 9000, 2)
    carry, output, *gradients = run(
        opened(f"v1 {cell}, symbolic", platform), [*case.operands.values()]
    )
    case.cotangents = {"carry": np.cos(carry), "output": np.cos(output)}
    expected = case.expected()
    assert_close(output, expected["output"], 1e-5)
    for name, gradient in zip(case.operands, gradients, strict=True):
        assert_close(gradient, expected[f"d_{name}"], 1e-4, name)


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize("steps", [1, 3000])
def test_a_symbolic_selective_scan_serves_any_length(steps, platform):
    arrays = selective.draw((2,), steps, 4, 3, ("d", "z"))
    actual = run(opened("v3 selective, symbolic", platform), [*arrays.values()])

    def plain(*values):
        named = dict(zip(arrays, values, strict=True))
        return [*selective.ours(**named, delta_softplus=True, implementation="xla")]

    for pair in zip(actual, with_gradients(plain, arrays.values()), strict=True):
        assert_close(*pair, 1e-4)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_the_exports_name_every_target_cell_and_operation(platform):
    programs = []
    for name in EXPORTS:
        with jax.enable_x64(is_double(name)):
            exported = opened(name, platform)
            programs += [exported.mlir_module(), exported.vjp().mlir_module()]
    text = "\n".join(programs)
    targets = {name for name, *_ in _native.targets()}
    assert set(re.findall(r"custom_call @(jax_ext_\w+)", text)) == targets
    assert len(set(re.findall(r'(forward|backward)_v1.*cell = "(\w+)"', text))) == 2 * 12
    operations = set(re.findall(r"v\d+ = (\w+) ", text))
    assert len(operations - {"state", "param", "input", "adjoint", "constant"}) == 52  # all but fma
    assert ".py" not in text
