"""The calls that a launch makes, on a mock of the CUDA driver. Needs NVRTC, but no GPU."""

import subprocess
import textwrap
from pathlib import Path

import pytest

from jax_ext import _native
from processes import run_native

pytestmark = pytest.mark.usefixtures("both_compilers")

MOCK = Path(__file__).with_name("mock_driver.c")

CLEAR = "native.testing.clear(stream=7, place=4096, bytes=40000)"
BEFORE_THE_LAUNCH = [
    "cuDeviceGet 0",
    "cuStreamGetCtx 7",
    "cuCtxPushCurrent_v2 11",
    "cuModuleLoadData ELF",
    "cuModuleGetFunction 12 fill",
    "cuStreamIsCapturing 7",
]
TIE_TO_THE_GRAPH = [
    "cuStreamGetCaptureInfo_v3 7",
    "cuUserObjectCreate 1 1",
    "cuGraphRetainUserObject 14 15 1 1",
]
LAUNCH = [
    "cuLaunchKernel 13 grid=5,1,1 block=256,1,1 shared=0 stream=7 words=4096,10000,0 extra=0",
    "cuCtxPopCurrent_v2",
]


def build(library, *options, source=None):
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", library, *options]
    subprocess.run(command, input=source, text=True, check=True)


@pytest.fixture
def on_the_mock(tmp_path):
    """Gives the lines that some code prints, with the mock alone on the library path."""

    def run(code, version=13000, **environment):
        build(tmp_path / "libcuda.so.1", MOCK, f"-DVERSION={version}")
        defaults = {"FAILING": "", "CAPTURE": "0", "LD_LIBRARY_PATH": str(tmp_path)}
        defaults["JAX_EXT_CACHE_DIR"] = str(tmp_path / "kernels")
        folders = [_native.nvrtc(90, major)[1].parent for major in (13, 12)]
        printed = run_native(textwrap.dedent(code), folders, **defaults | environment)
        return [line.strip() for line in printed.splitlines()]

    return run


def without_nvrtcs(calls):
    return [call for call in calls if not call.startswith("cuInit")]


@pytest.mark.parametrize(
    ("version", "capture", "tie"),
    [(13000, 0, []), (13000, 1, TIE_TO_THE_GRAPH), (12020, 1, []), (13000, 99, [])],
    ids=["plain", "captured", "captured by an old driver", "unknown capture status"],
)
def test_a_launch_makes_these_calls(on_the_mock, version, capture, tie):
    calls = on_the_mock(CLEAR, version, CAPTURE=str(capture))
    assert without_nvrtcs(calls) == BEFORE_THE_LAUNCH + tie + LAUNCH


@pytest.mark.parametrize("is_loaded", [True, False])
def test_a_toolkits_stub_does_not_displace_the_driver(on_the_mock, tmp_path, is_loaded):
    stubs = tmp_path / "stubs"
    stubs.mkdir()
    build(stubs / "libcuda.so", "-xc", "-", source="int cuDriverGetVersion() { return 34; }")
    load = f"import ctypes; ctypes.CDLL({str(tmp_path / 'libcuda.so.1')!r})" if is_loaded else ""
    code = f"{load}\nprint(*native.driver_version(), flush=True)\n{CLEAR}"
    path = str(stubs) if is_loaded else f"{stubs}:{tmp_path}"
    calls = on_the_mock(code, 12080, LD_LIBRARY_PATH=path)
    assert without_nvrtcs(calls) == ["12 8", *BEFORE_THE_LAUNCH, *LAUNCH]


@pytest.mark.parametrize(
    ("status", "words"),
    [(917, "CUDA_ERROR_STREAM_DETACHED (the stream is detached)"), (123456, "error 123456")],
)
def test_any_status_from_any_call_is_an_exception(on_the_mock, status, words):
    # Those that only a first launch makes come before the module is loaded.
    actions = {
        "cuDeviceGet": "find the device",
        "cuDeviceGetAttribute": "query the device",
        "cuStreamGetCtx": "find XLA's context",
        "cuCtxPushCurrent_v2": "enter XLA's context",
        "cuCtxGetDevice": "find the device",
        "cuDriverGetVersion": "query the driver",
        "cuModuleLoadData": "load a compiled kernel",
        "cuModuleGetFunction": "find a kernel",
        "cuStreamIsCapturing": "query the stream",
        "cuStreamGetCaptureInfo_v3": "tie a kernel to XLA's graph",
        "cuUserObjectCreate": "tie a kernel to XLA's graph",
        "cuGraphRetainUserObject": "tie a kernel to XLA's graph",
        "cuLaunchKernel": "launch fill",
    }
    code = f"""
        import os
        for os.environ["FAILING"] in {[*actions, ""]}:
            try:
                {CLEAR}
            except RuntimeError as error:
                print(error, flush=True)
    """
    lines = on_the_mock(code, STATUS=str(status), CAPTURE="1")
    errors = [line for line in lines if not line.startswith("cu")]
    assert errors == [f"CUDA could not {action}: {words}" for action in actions.values()]
    assert lines[-len(LAUNCH) :] == LAUNCH


def test_a_function_that_the_driver_lacks_is_an_exception(on_the_mock, tmp_path):
    build(tmp_path / "empty.so", "-xc", "-", source="")
    code = f"""
        import ctypes
        ctypes.CDLL({str(tmp_path / "empty.so")!r})
        try:
            native.driver_version()
        except RuntimeError as error:
            print(error)
    """
    (message,) = on_the_mock(code)
    assert message.endswith("undefined symbol: cuDriverGetVersion")


@pytest.mark.parametrize("major", [12, 13])
def test_a_report_leaves_the_drivers_cache_alone(on_the_mock, major):
    """From NVRTC 12.9, a hit there has no report."""
    code = f"""print("for 'sm_90'" in native.testing.report(0, 90, {major}))"""
    assert on_the_mock(code) == ["True"]
