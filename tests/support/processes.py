"""Runs code in a new Python process."""

import os
import socket
import subprocess
import sys
import textwrap

from jax_ext import _native


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def run(code, **environment):
    """What the code prints. It must succeed."""
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    command = [sys.executable, "-P", "-c", textwrap.dedent(code)]
    process = subprocess.run(
        command,
        env=os.environ | environment,
        text=True,
        capture_output=True,
        timeout=240,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_native(code, nvrtc_folders, library=_native.__file__, **environment):
    """Without JAX, and with the native module as `native`, which looks in those folders alone."""
    prelude = f"""
        import importlib.util
        spec = importlib.util.spec_from_file_location("_native", {str(library)!r})
        native = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(native)
        native.set_nvrtc_folders({[str(folder) for folder in nvrtc_folders]})
    """
    return run(textwrap.dedent(prelude) + textwrap.dedent(code), **environment)
