"""Describes this installation, and checks each op's kernels against plain JAX.

The exit status is 0 if every check passes, and 1 if not.
"""

import argparse
import sys

from jax_ext._self_check import installation, ops


def _main() -> int:
    argparse.ArgumentParser("python -m jax_ext", description=__doc__).parse_args()
    _show(installation.versions())
    try:
        devices = installation.devices_to_check()
    except RuntimeError as error:
        print(f"\nFAILED: JAX could not start. {error}")
        return 1
    _show(installation.hardware(devices))

    failures = 0
    for device in devices:
        print(f"\nRelative errors on {device}, of values and of gradients:")
        for name in ops.CALLS:
            passed, summary = ops.check(name, device)
            print(f"  {name:<22}{'ok' if passed else 'FAILED':<8}{summary}", flush=True)
            failures += not passed
    verdict = f"FAILED: {failures} of the checks." if failures else "All checks passed."
    if all(device.platform == "cpu" for device in devices):
        verdict += " No GPU was checked."
    if fault := installation.flax_fault():
        verdict += f" The layers cannot be used. {fault}"
    print(f"\n{verdict}")
    return 1 if failures else 0


def _show(facts: dict[str, str]) -> None:
    for name, fact in facts.items():
        print(f"{name:<18}{fact}", flush=True)


if __name__ == "__main__":
    sys.exit(_main())
