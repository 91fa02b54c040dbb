"""What a type checker makes of a user's program."""

import ast
import inspect
from pathlib import Path

import pytest

from jax_ext import _native

ROOT = Path(__file__).parents[2]
OPS = {
    "indrnn": "x, x",
    "linear_scan": "x, x",
    "forget_mult": "x, x",
    "qrnn_pool": "x",
    "sru": "x, x, x, x",
    "min_gru": "x",
    "rg_lru": "x, x, x",
    "causal_conv": "x, x",
}
PRELUDE = """
from typing import Any, assert_type
from jax import Array
import jax_ext
from jax_ext.nnx import QRNN, Bidirectional

def program(x: Array, flag: bool, layer: QRNN, both: Bidirectional) -> None:
    assert_type(jax_ext.row_conv(x, x), Array)
    assert_type(jax_ext.gmm_potential(x, x, x, x), tuple[Array, Array])
    assert_type(layer(x, return_carry=False), Array)
    assert_type(layer(x, return_carry=True, seq_lengths=x), tuple[Any, Array])
    assert_type(both(x, return_carry=True), tuple[tuple[Any, Any], Array])
"""
# An ignore that hides nothing is an error too.
FOR_EACH_OP = """
    assert_type(jax_ext.{0}({1}, reverse=True), Array)
    assert_type(jax_ext.{0}({1}, return_carry=True, seq_lengths=x), tuple[{2}, Array])
    assert_type(jax_ext.{0}({1}, return_carry=flag), Array | tuple[{2}, Array])
    jax_ext.{0}({1}, implementation="cuda")  # type: ignore[call-overload]
    jax_ext.{0}({1}, lengths=x)  # type: ignore[call-overload]
"""


@pytest.mark.slow
def test_return_carry_decides_the_inferred_result(monkeypatch, tmp_path):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(ROOT)
    program = tmp_path / "program.py"
    carries = dict.fromkeys(OPS, "Array") | {"rg_lru": "jax_ext.RGLRUCarry"}
    checks = (FOR_EACH_OP.format(op, OPS[op], carries[op]) for op in OPS)
    program.write_text(PRELUDE + "".join(checks))
    report, errors, status = mypy.run([str(program)])
    assert status == 0, report + errors


def test_the_stub_has_the_native_modules_functions():
    stub = ast.parse((ROOT / "jax_ext/_native.pyi").read_text())
    declared = {
        node.name: [argument.arg for argument in node.args.args]
        for node in stub.body
        if isinstance(node, ast.FunctionDef)
    }
    functions = inspect.getmembers(_native, inspect.isbuiltin)
    assert declared == {name: list(inspect.signature(f).parameters) for name, f in functions}
