"""The example that trains across processes."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import data_parallel
from processes import free_address

pytestmark = pytest.mark.transforms


def losses_of(processes, devices_each, folder):
    address = free_address()
    path = folder / f"{processes}.json"
    command = [sys.executable, data_parallel.__file__, "--updates=30", "--batch=16", "--steps=20"]
    command += [f"--losses={path}", f"--coordinator={address}", f"--processes={processes}"]
    environment = os.environ | {
        "JAX_PLATFORMS": "cpu",
        "JAX_NUM_CPU_DEVICES": str(devices_each),
        "JAX_COORDINATOR_BIND_ADDRESS": address,
    }
    ranks = [subprocess.Popen([*command, f"--rank={r}"], env=environment) for r in range(processes)]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0] * processes
    finally:
        for rank in ranks:
            rank.kill()
    return json.loads(path.read_text())


@pytest.mark.slow
def test_two_processes_train_as_one_does(tmp_path):
    alone, together = losses_of(1, 1, tmp_path), losses_of(2, 2, tmp_path)
    assert np.mean(alone[-10:]) < alone[0] / 2
    np.testing.assert_allclose(together, alone, rtol=1e-4)


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--processes=2", "needs --coordinator"),
        ("--rank=1", "--rank must be from 0"),
        ("--losses=no/such/folder.json", "in an existing folder"),
        ("--steps=1", "--steps at least 2"),
    ],
)
def test_bad_arguments(argument, message, capsys):
    with pytest.raises(SystemExit):
        data_parallel.main([argument])
    assert message in capsys.readouterr().err
