"""Records what users can store with this release.

Each folder beside this file is a format version. It is written once, by the release that
introduces the format and on the oldest JAX that it supports, and never changes:

    PYTHONPATH=tests/support:benchmarks python tests/stored/record.py tests/stored/v4
"""

import sys
from pathlib import Path

import jax

from stored_exports import record_exports
from stored_layers import LAYERS, record_layers

if __name__ == "__main__":
    # Or the programs would hold this machine's paths.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    version = Path(sys.argv[1]).resolve()
    version.mkdir()
    record_exports(version / "exports.npz")
    if version.name in LAYERS:
        record_layers(version)
