"""One pass of a cell, as the text that Rust is given."""

import dataclasses
import hashlib
from collections.abc import Collection, Sequence

import jax.numpy as jnp

from jax_ext import _native
from jax_ext._core.spec import Arrays, Names
from jax_ext._scan.layout import Port, Stream
from jax_ext._scan.refusal import RefusalError

MAX_OPERATIONS = 2000
TOO_LONG = f"it has over {MAX_OPERATIONS:,} operations to run in the kernel"
TICKS = "ticks"
"""The input that tells the kernels how many steps there are, if no other does."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Program:
    """One pass of a cell, and what its call must hold."""

    text: str
    inputs: Sequence[Stream]
    outputs: Sequence[Stream]
    constants: Sequence[Port]
    """Parameters of its own, which follow the cell's."""
    adjoints: Sequence[int] = ()
    """The states that have one, by number."""
    param_gradients: Names = ()
    moving: Sequence[int] = ()
    seeded: Sequence[int] = ()
    """The step's operands whose gradients it gives, and the results whose cotangents it takes."""

    def __repr__(self) -> str:
        digest = hashlib.sha256(self.text.encode()).hexdigest()
        return f"Program({digest}, {self.inputs}, {self.outputs})"

    def constant_arrays(self) -> Arrays:
        packed = (x.pack("param", jnp.asarray(x.layout.var.literal)) for x in self.constants)
        return {name: array for arrays in packed for name, array in arrays.items()}

    def analysis(self, *, backward: bool, has_flags: bool, has_inits: bool) -> _native.Analysis:
        try:
            return _native.Analysis(self.text, backward, has_flags, has_inits)
        except ValueError as error:
            raise RefusalError(str(error)) from None

    def writing(self, names: Collection[str]) -> "Program":
        """Without its other outputs."""
        lines = self.text.splitlines()
        is_kept = (x.name in names for x in self.outputs for _ in range(x.value_count))
        text = "\n".join(line for line in lines if not line.startswith("output") or next(is_kept))
        outputs = [stream for stream in self.outputs if stream.name in names]
        return dataclasses.replace(self, text=text, outputs=outputs)
