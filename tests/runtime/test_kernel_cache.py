"""The disk cache, with real compiles. Its Rust tests spoil entries in more ways."""

import concurrent.futures
import hashlib
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from jax_ext import _native
from processes import run_native

pytestmark = pytest.mark.usefixtures("both_compilers")

FETCH = "import hashlib; print(hashlib.sha256(native.testing.cubin(0, 90, 13)).hexdigest())"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_EXT_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


def fetch():
    return hashlib.sha256(_native.testing.cubin(0, 90, 13)).hexdigest()


def fetch_in_a_new_process(before="", **options):
    return run_native(before + FETCH, [_native.nvrtc(90, 13)[1].parent], **options).strip()


def test_an_entry_is_private_and_is_not_compiled_again(folder):
    compiled = fetch()
    (entry,) = folder.iterdir()
    written = entry.stat()
    assert [stat.S_IMODE(each.st_mode) for each in (folder.stat(), written)] == [0o700, 0o600]
    assert fetch_in_a_new_process() == compiled
    assert entry.stat().st_ino == written.st_ino


def test_a_damaged_entry_is_compiled_again(folder):
    compiled = fetch()
    (entry,) = folder.iterdir()
    sound = entry.read_bytes()
    for damaged in (b"", sound[:-1], sound[:-100] + b"\xff" * 100):
        entry.write_bytes(damaged)
        assert fetch() == compiled
        assert entry.read_bytes() == sound


def test_a_read_only_folder_costs_only_a_compile(folder):
    # Root may write anywhere, so it becomes nobody once NVRTC is loaded.
    as_a_user = "import hashlib, os; native.nvrtc(90, 13); os.geteuid() or os.seteuid(65534)\n"
    with tempfile.TemporaryDirectory() as locked:
        Path(locked).chmod(0o555)
        assert fetch_in_a_new_process(as_a_user, JAX_EXT_CACHE_DIR=locked) == fetch()
        assert list(Path(locked).iterdir()) == []


def test_racing_processes_leave_one_sound_entry(folder):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = set(pool.map(fetch_in_a_new_process, [""] * 4))
    (entry,) = folder.iterdir()
    written = entry.stat().st_ino
    assert results == {fetch()}
    assert entry.stat().st_ino == written


def test_the_key_has_the_options_the_architecture_the_compiler_and_the_source(folder, tmp_path):
    library = Path(_native.__file__).read_bytes()
    header = Path(__file__).parents[2] / "kernels/common/numeric.cuh"
    comment = header.read_bytes().splitlines()[0]
    edited = tmp_path / "edited.so"
    edited.write_bytes(library.replace(comment, comment.swapcase()))
    changes = [
        fetch,
        lambda: _native.testing.cubin(1, 90, 13),
        lambda: fetch_in_a_new_process(JAX_EXT_NVRTC_FLAGS="-lineinfo"),
        lambda: _native.testing.cubin(0, 80, 13),
        lambda: _native.testing.cubin(0, 90, 12),
        lambda: fetch_in_a_new_process(library=edited),
    ]
    for count, change in enumerate(changes, 1):
        change()
        assert len(list(folder.iterdir())) == count


def test_another_build_of_one_version_has_its_own_entry(folder, tmp_path):
    version, library = _native.nvrtc(90, 13)
    wrapper = f"""
        #include <dlfcn.h>
        #include <string.h>
        int nvrtcCompileProgram(void* program, int count, const char** given) {{
          const char* options[count + 1];
          memcpy(options, given, count * sizeof *given);
          options[count] = "--pre-include={tmp_path}/build.h";
          int (*compile)() = dlsym(dlopen("{library}", RTLD_NOW), __func__);
          return compile(program, count + 1, options);
        }}
    """
    header = "#undef __CUDACC_VER_BUILD__\n#define __CUDACC_VER_BUILD__ 9999\n"
    (tmp_path / "build.h").write_text(header)
    command = ["cc", "-std=gnu11", "-shared", "-fPIC", "-o", tmp_path / library.name]
    command += ["-Wl,--no-as-needed", library, f"-Wl,-rpath,{library.parent}", "-xc", "-"]
    subprocess.run(command, input=wrapper, text=True, check=True)
    for builtins in library.parent.glob("libnvrtc-builtins*"):
        (tmp_path / builtins.name).symlink_to(builtins)
    fetch()
    code = "native.testing.cubin(0, 90, 13); print(native.nvrtc(90, 13)[0])"
    assert run_native(code, [tmp_path]).strip() == str((*version[:2], 9999))
    assert len(list(folder.iterdir())) == 2


def test_the_folder_follows_the_environment(folder, monkeypatch):
    assert _native.cache_folder() == folder
    monkeypatch.setenv("JAX_EXT_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", "/caches")
    assert _native.cache_folder() == Path("/caches/jax_ext")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert _native.cache_folder() == Path.home() / ".cache/jax_ext"
