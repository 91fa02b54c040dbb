"""Gives the spec its ways to run other than as one kernel call."""

from jax_ext._core.spec import Arrays
from jax_ext._potential import reference
from jax_ext._potential.spec import PotentialSpec


class PotentialPass(PotentialSpec):
    def in_plain_jax(self, operands: Arrays) -> Arrays:
        return reference.run(self, operands)
