"""Tells XLA about the native handlers. Neither CUDA nor a JAX back end is touched."""

import importlib.util
import os
import sys
from pathlib import Path

import jax

from jax_ext import _native


def register_targets() -> None:
    _native.set_nvrtc_folders(_nvrtc_folders())
    for name, cpu, cuda in _native.targets():
        jax.ffi.register_ffi_target(name, cpu, platform="cpu")
        stages = dict.fromkeys(("instantiate", "initialize", "execute"), cuda)
        jax.ffi.register_ffi_target(name, stages, platform="CUDA")


def _nvrtc_folders() -> list[Path | None]:
    """This environment's own come first, then the system's. `None` is the loader's path."""
    spec = importlib.util.find_spec("nvidia")
    roots = (spec and spec.submodule_search_locations) or []
    wheels = [Path(root, package) for root in roots for package in ("cu13", "cuda_nvrtc")]
    named = filter(None, map(os.environ.get, ("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH")))
    own = _under(*wheels, sys.prefix, sys.base_prefix, *named)
    # Spelled out, or the loader would answer with an NVRTC that was opened and passed over.
    listed = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
    return [*_existing(*own, *listed), None, *_existing(*_under("/usr/local/cuda", "/opt/cuda"))]


def _under(*prefixes: Path | str) -> list[Path]:
    return [Path(prefix, name) for prefix in prefixes for name in ("lib", "lib64")]


def _existing(*folders: Path | str) -> list[Path]:
    distinct = dict.fromkeys(map(os.path.realpath, folders))
    return [Path(folder) for folder in distinct if os.path.isdir(folder)]
