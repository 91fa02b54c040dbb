"""Compiles a set of CUDA kernels that has every pair of options. Needs NVRTC, but no GPU."""

import pytest

from jax_ext import _native

# The oldest that we support, which has code paths of its own, and the one that we tune for.
ARCHITECTURES = (75, 90)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("index", range(len(_native.covering_kernels())))
def test_a_kernel_compiles_without_warnings(index, architecture):
    log = _native.compile_covering_kernel(index, architecture)
    assert f"for 'sm_{architecture}'" in log
    assert "warning" not in log, f"{_native.covering_kernels()[index]}\n{log}"


def test_a_failed_compile_is_an_exception():
    with pytest.raises(RuntimeError, match=r"(?s)NVRTC could not compile.*gpu-architecture"):
        _native.compile_covering_kernel(0, 1)
