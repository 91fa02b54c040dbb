"""The facts that a bug report needs."""

import contextlib
import platform
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import jax
from jax import Device

from jax_ext import _native
from jax_ext._prerequisites import require_flax

_PACKAGES = ("jax_ext", "jax", "jaxlib", "jax-cuda12-plugin", "jax-cuda13-plugin", "flax", "numpy")


def versions() -> dict[str, str]:
    found = {name: each.version for name in _PACKAGES for each in metadata.distributions(name=name)}
    if fault := flax_fault():
        found["flax"] = fault
    return found | {"Python": f"{platform.python_version()} on {platform.platform()}"}


def flax_fault() -> str | None:
    try:
        require_flax()
    except ImportError as error:
        return str(error)
    return None


def devices_to_check() -> list[Device]:
    """One device of each kind that runs our kernels."""
    with contextlib.suppress(AssertionError):  # JAX's way to say that no platform has a device
        jax.devices()  # Raises if a platform cannot start.
    devices = [*_local_devices("cpu"), *_local_devices("cuda")]
    if not devices:
        raise RuntimeError("It has no CPU or CUDA device. Check JAX_PLATFORMS.")
    return list({device.device_kind: device for device in reversed(devices)}.values())


def _local_devices(backend: str) -> list[Device]:
    try:
        return jax.local_devices(backend=backend)
    except (RuntimeError, AssertionError):
        return []


def hardware(devices: Sequence[Device]) -> dict[str, str]:
    kinds = [device.device_kind for device in jax.local_devices()]
    listed = ", ".join(f"{kinds.count(kind)} × {kind}" for kind in dict.fromkeys(kinds))
    gpus = [device for device in devices if device.platform != "cpu"]
    return {"devices": listed} | _cuda(gpus) | {"kernel cache": _cache(_native.cache_folder())}


def _cuda(gpus: Sequence[Device]) -> dict[str, str]:
    try:
        major, minor = _native.driver_version()
    except RuntimeError as error:
        return {"CUDA driver": str(error), "NVRTC": "not needed without a GPU"}
    facts = {"CUDA driver": f"supports CUDA {major}.{minor}"}
    if not gpus:
        plugin = "jax[cuda13] (jax[cuda12] for a V100)" if major >= 13 else "jax[cuda12]"
        return facts | {"NVRTC": f"not in use, since JAX sees no GPU. Is {plugin} installed?"}
    architectures = sorted({int(gpu.compute_capability.replace(".", "")) for gpu in gpus})
    return facts | {f"NVRTC for sm_{each}": _nvrtc(each, major) for each in architectures}


def _nvrtc(architecture: int, driver_major: int) -> str:
    try:
        version, path = _native.nvrtc(architecture, driver_major)
    except RuntimeError as error:
        return str(error)
    return f"{'.'.join(map(str, version))}, from {path}"


def _cache(folder: Path | None) -> str:
    if folder is None:
        return "none, since there is no home folder. Set JAX_EXT_CACHE_DIR."
    fault = _native.cache_fault(folder)
    return f"{folder} ({fault}, so each process compiles afresh)" if fault else str(folder)
