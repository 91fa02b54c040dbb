"""What `make` would install for the GPUs that it finds."""

import os
import subprocess
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("gpus", "extras"),
    [
        ("580.65.06, 9.0", "examples,dev,cuda13"),
        ("590.44, 7.5\n590.44, 12.0", "examples,dev,cuda13"),
        ("575.57.08, 9.0", "examples,dev,cuda12"),
        ("580.65.06, 7.0", "examples,dev,cuda12"),
        ("580.65.06, 9.0\n580.65.06, 7.0\n580.65.06, 9.0", "examples,dev,cuda12"),
        ("No devices were found", "examples,dev"),
    ],
)
def test_cuda_suits_the_driver_and_every_gpu(tmp_path, gpus, extras):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{gpus}'\n")
    (tmp_path / "nvidia-smi").chmod(0o700)
    printed = subprocess.check_output(
        ["make", "--silent", "--eval", "extras: ; @echo $(EXTRAS)", "extras"],
        cwd=Path(__file__).parents[2],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        text=True,
    )
    assert printed.strip() == extras
