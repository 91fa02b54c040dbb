"""Finding an NVRTC that suits the GPU and its driver. Needs both of NVIDIA's wheels, but no GPU."""

from importlib import metadata

import pytest

from jax_ext import _native
from processes import run, run_native

pytestmark = pytest.mark.usefixtures("both_compilers")


def install(major, folder):
    """Links that version's files into a folder, as another installer would put them there."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in _native.nvrtc(90, major)[1].parent.glob("libnvrtc*"):
        (folder / file.name).symlink_to(file)
    return folder


def refusal(folders, architecture, driver_major):
    code = f"""
        try:
            index = ["scan/forward.cu" in x for x in native.testing.kernels()].index(True)
            native.testing.report(index, {architecture}, {driver_major})
        except RuntimeError as error:
            print(error)
    """
    return run_native(code, folders)


@pytest.mark.parametrize(
    ("architecture", "driver_major", "major"),
    [(90, 13, 13), (90, 14, 13), (90, 12, 12), (120, 12, 12), (70, 13, 12)],
)
def test_the_newest_that_serves_is_chosen(architecture, driver_major, major):
    version, path = _native.nvrtc(architecture, driver_major)
    assert (version[0], path.name) == (major, f"libnvrtc.so.{major}")


@pytest.mark.parametrize(
    ("major", "package"), [(12, "nvidia-cuda-nvrtc-cu12"), (13, "nvidia-cuda-nvrtc")]
)
def test_its_full_version_is_read(major, package):
    assert ".".join(map(str, _native.nvrtc(90, major)[0])) == metadata.version(package)


# No NVRTC has the names sm_109 and sm_129, as 12.8 has neither sm_103 nor sm_121.
@pytest.mark.parametrize(("architecture", "target"), [(86, 86), (109, 100), (129, 120)])
def test_a_gpu_without_a_name_gets_the_code_of_the_first_of_its_generation(architecture, target):
    assert f"for 'sm_{target}'" in _native.testing.report(0, architecture, 12)


@pytest.mark.parametrize(
    ("variable", "folder"),
    [
        ("CONDA_PREFIX", "lib"),
        ("CUDA_HOME", "lib64"),
        ("CUDA_PATH", "lib"),
        ("LD_LIBRARY_PATH", ""),
    ],
)
def test_it_is_found_without_the_wheels(tmp_path, variable, folder):
    code = """
        import sys
        sys.modules["nvidia"], sys.prefix, sys.base_prefix = None, "/none", "/none"
        from jax_ext import _native
        print(_native.nvrtc(90, 13)[1], "for 'sm_90'" in _native.testing.report(0, 90, 13))
    """
    library = install(13, tmp_path / folder) / "libnvrtc.so.13"
    unset = dict.fromkeys(("CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH"), "")
    printed = run(code, **unset | {variable: str(tmp_path)})
    assert printed.split() == [str(library), "True"]


def test_a_newer_toolkit_on_the_library_path_does_not_displace_the_one_that_serves(tmp_path):
    toolkit = install(13, tmp_path)
    (toolkit / "libnvrtc.so").symlink_to("libnvrtc.so.13")
    code = "from jax_ext import _native; print(_native.nvrtc(90, 12)[0][0])"
    assert run(code, LD_LIBRARY_PATH=str(toolkit)).strip() == "12"


def test_one_that_is_too_new_for_the_driver_is_not_even_opened():
    code = """
        import pathlib
        from jax_ext import _native
        _native.nvrtc(90, 12)
        print("libnvrtc.so.13" in pathlib.Path("/proc/self/maps").read_text())
    """
    assert run(code).strip() == "False"


def test_the_loaders_path_can_serve(tmp_path):
    library = install(13, tmp_path) / "libnvrtc.so.13"
    printed = run_native("print(native.nvrtc(90, 13)[1])", [""], LD_LIBRARY_PATH=str(tmp_path))
    assert printed.strip() == library.name


def test_a_broken_library_is_passed_over_and_named(tmp_path):
    (tmp_path / "libnvrtc.so.13").write_text("not a library")
    folders = [tmp_path, install(12, tmp_path / "sound")]
    assert run_native("print(native.nvrtc(90, 13)[0][0])", folders).strip() == "12"
    assert f"{tmp_path}/libnvrtc.so.13: " in refusal([tmp_path], 90, 13)


@pytest.mark.parametrize(
    ("installed", "architecture", "driver_major", "phrases"),
    [
        (None, 90, 13, ["pip install --upgrade 'nvidia-cuda-nvrtc<14'", "cuda-nvrtc=13"]),
        (13, 90, 12, ["nvidia-cuda-nvrtc-cu12", "too new for the driver"]),
        (13, 70, 13, ["nvidia-cuda-nvrtc-cu12", "does not know this GPU"]),
        (12, 110, 13, ["nvidia-cuda-nvrtc<14", "does not know this GPU"]),
        (12, 90, 11, ["driver 525 or later"]),
        (13, 60, 13, ["need sm_70 or later", 'implementation="xla"']),
        (12, 60, 12, ["need sm_70 or later", 'implementation="xla"']),
    ],
)
def test_an_error_says_what_to_do(tmp_path, installed, architecture, driver_major, phrases):
    message = refusal(
        [install(installed, tmp_path) if installed else tmp_path], architecture, driver_major
    )
    assert [phrase for phrase in phrases if phrase not in message] == [], message
