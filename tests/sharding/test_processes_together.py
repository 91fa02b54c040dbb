"""Every family over real collectives: NCCL between two processes on one GPU, and Gloo on a CPU."""

import os
import subprocess
import sys

import pytest

import across_processes
from processes import free_address

FAMILIES = {
    "affine": ["linear", "complex", "rg_lru"],
    "serial": ["relu", "sru", "user"],
    "selective": ["selective", "selective_entries"],
    "convolutions and the potential": ["causal", "row", "potential"],
    "entries": ["tanh_entries", "causal_entries"],
}


def environment_of(platform, rank):
    own = {"JAX_PLATFORMS": platform, "PYTHONPATH": os.pathsep.join(sys.path)}
    if platform == "cuda":
        # NCCL lets two ranks share a GPU only if it takes them for two hosts.
        own |= {"NCCL_HOSTID": f"rank{rank}", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    return os.environ | own


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_two_processes_give_what_one_device_does(platform, family):
    command, address = [sys.executable, across_processes.__file__], free_address()
    ranks = [
        subprocess.Popen(
            [*command, str(rank), address, *FAMILIES[family]],
            env=environment_of(platform, rank),
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(2)
    ]
    try:
        reports = [rank.communicate(timeout=400)[0] for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    for name in FAMILIES[family]:
        assert f"{name} t all-" in reports[0]
