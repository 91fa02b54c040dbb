"""Compiles a set of CUDA kernels that has every pair of options. Needs NVRTC, but no GPU."""

import pytest

from jax_ext import _native

pytestmark = pytest.mark.usefixtures("both_compilers")

if not hasattr(_native, "testing"):
    pytest.skip("a wheel has no sample kernels", allow_module_level=True)

KERNELS = _native.testing.kernels()
# Each generation from Turing to Blackwell, and the major version of NVRTC that compiles for it.
COMPILERS = {75: 12, 80: 13, 89: 12, 90: 13, 100: 13, 120: 13}


def pytest_generate_tests(metafunc):
    """The kernels take the generations in turn, or each takes them all with --exhaustive."""
    if "architecture" in metafunc.fixturenames:
        cases = [
            (index, architecture)
            for index in range(len(KERNELS))
            for turn, architecture in enumerate(COMPILERS)
            if metafunc.config.option.exhaustive or index % len(COMPILERS) == turn
        ]
        metafunc.parametrize(("index", "architecture"), cases)


def test_a_kernel_compiles_without_warnings(index, architecture):
    log = _native.testing.report(index, architecture, COMPILERS[architecture])
    assert f"for 'sm_{architecture}'" in log
    assert "warning" not in log, f"{KERNELS[index]}\n{log}"


def test_a_failed_compile_is_an_exception(monkeypatch):
    monkeypatch.setenv("JAX_EXT_NVRTC_FLAGS", "--no-such-option")
    with pytest.raises(RuntimeError, match=r"(?s)NVRTC could not compile.*no-such-option"):
        _native.testing.report(0, 90, 13)
