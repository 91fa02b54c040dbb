"""`python -m jax_ext`."""

import os
import runpy
import subprocess
import sys
import types
from importlib import metadata

import jax
import jax.numpy as jnp
import pytest

import jax_ext
from jax_ext import _native
from jax_ext._self_check import installation, ops


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs it in this process, and gives its exit status and what it printed."""

    def run():
        monkeypatch.setattr(sys, "argv", ["jax_ext"])
        with pytest.raises(SystemExit) as stop:
            runpy.run_module("jax_ext", run_name="__main__")
        return stop.value.code, capsys.readouterr().out

    return run


@pytest.mark.slow
def test_a_sound_installation_passes(command):
    status, printed = command()
    assert status == 0, printed
    for fact in (jax_ext.__version__, jax.__version__, str(_native.cache_folder()), "NVRTC"):
        assert fact in printed
    assert ("No GPU was checked" in printed) == (jax.default_backend() == "cpu")
    checked = {line.split()[0] for line in printed.splitlines() if " ok " in line}
    assert checked == set(jax_ext.__all__) - {"RGLRUCarry", "explain", "segment_ids_from_offsets"}


def test_the_verdict_says_if_flax_cannot_be_imported(command, monkeypatch):
    def broken():
        raise ImportError("Run this to mend it.")

    monkeypatch.setattr(ops, "CALLS", {})
    monkeypatch.setattr(installation, "require_flax", broken)
    assert command()[1].endswith("The layers cannot be used. Run this to mend it.\n")


def unable_to_run(y):
    raise RuntimeError("out of luck")


@pytest.mark.parametrize(
    "fault",
    [
        lambda y: 1.001 * y,
        lambda y: y.at[0, 0, 0].set(jnp.nan),
        lambda y: y + (y - jax.lax.stop_gradient(y)) / 100,
        unable_to_run,
    ],
    ids=["value", "nan", "gradient", "exception"],
)
def test_a_fault_fails_it_and_later_ops_are_still_checked(command, monkeypatch, fault):
    op, draws = ops.CALLS["linear_scan"]

    def faulty(a, b, implementation):
        y = op(a, b, implementation=implementation)
        return fault(y) if implementation == "kernel" else y

    monkeypatch.setattr(ops, "CALLS", {"faulty": (faulty, draws), "sound": (op, draws)})
    status, printed = command()
    verdicts = {tuple(line.split()[:2]) for line in printed.splitlines() if line.startswith("  ")}
    assert (status, verdicts) == (1, {("faulty", "FAILED"), ("sound", "ok")})


@pytest.mark.parametrize("platform", ["abacus", "cuda"])
def test_a_jax_that_cannot_start_fails_it(platform):
    environment = os.environ | {"JAX_PLATFORMS": platform, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "jax_ext"]
    process = subprocess.run(command, env=environment, text=True, capture_output=True, check=False)
    assert process.returncode == 1
    assert "JAX could not start" in process.stdout
    assert platform in process.stdout.partition("could not start")[2].lower()


def test_a_gpus_nvrtc_is_named(monkeypatch, both_compilers):
    monkeypatch.setattr(_native, "driver_version", lambda: (12, 8))
    gpus = [types.SimpleNamespace(platform="gpu", compute_capability=c) for c in ("8.6", "3.5")]
    facts = installation.hardware(gpus)
    assert facts["NVRTC for sm_86"].endswith("libnvrtc.so.12")
    assert facts["NVRTC for sm_86"].startswith(metadata.version("nvidia-cuda-nvrtc-cu12"))
    assert "need sm_70 or later" in facts["NVRTC for sm_35"]
    assert "Is jax[cuda12] installed?" in installation.hardware([])["NVRTC"]
    monkeypatch.setattr(_native, "driver_version", lambda: (13, 0))
    assert "jax[cuda12] for a V100" in installation.hardware([])["NVRTC"]


def test_a_cache_that_cannot_be_written_is_pointed_out(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    for folder, is_usable in (("new/kernels", True), ("file/kernels", False)):
        monkeypatch.setenv("JAX_EXT_CACHE_DIR", str(tmp_path / folder))
        assert ("not writable" in installation.hardware([])["kernel cache"]) != is_usable
