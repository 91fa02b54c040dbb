"""Direct calls of the FFI targets."""

import dataclasses

import jax
import numpy as np

ALONG_TIME = {"state_dtype": "float32", "time_axis": np.int64(1), "reverse": False}
ATTRIBUTES = {
    "scan": ALONG_TIME | {"cell": "indrnn_relu"},
    "conv": ALONG_TIME | {"activation": "identity", "newest_first": False},
    "potential": {"state_dtype": "float32"},
}


def array(shape, dtype=np.float32):
    return np.ones(shape, dtype)


@dataclasses.dataclass
class Call:
    target: str
    operands: dict
    results: dict
    attributes: dict = dataclasses.field(default_factory=dict)
    aliases: dict | None = None

    def run(self):
        attributes = {
            **ATTRIBUTES[self.target.split("_")[2]],
            "operands": " ".join(self.operands),
            "results": " ".join(self.results),
        } | self.attributes
        types = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in self.results.values()]
        call = jax.ffi.ffi_call(self.target, types, input_output_aliases=self.aliases)
        present = {name: value for name, value in attributes.items() if value is not None}
        values = jax.block_until_ready(call(*self.operands.values(), **present))
        # Scratch may be left uninitialised, which the sanitizer would report of a copy.
        named = zip(self.results, values, strict=True)
        return {name: np.asarray(value) for name, value in named if name != "scratch"}
