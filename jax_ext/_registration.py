"""Tells XLA about the native handlers. Neither CUDA nor a JAX back end is touched."""

import importlib.util
from pathlib import Path

import jax

from jax_ext import _native


def register_targets() -> None:
    _native.set_nvrtc_folders(_nvrtc_wheel_folders())
    for name, cpu, cuda in _native.targets():
        jax.ffi.register_ffi_target(name, cpu, platform="cpu")
        jax.ffi.register_ffi_target(name, {"initialize": cuda, "execute": cuda}, platform="CUDA")


def _nvrtc_wheel_folders() -> list[Path]:
    """Where NVIDIA's wheels for CUDA 13 and 12 put NVRTC, which is off the loader's path."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    return [Path(root, package, "lib") for root in roots for package in ("cu13", "cuda_nvrtc")]
