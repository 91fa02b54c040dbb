"""A well-formed direct call of each FFI target, as docs/ffi.md describes them."""

import dataclasses

import jax
import numpy as np

ALONG_TIME = {"state_dtype": "float32", "time_axis": np.int64(1), "reverse": False}
# h' = u·h + x, and its pull-back.
STEP = """v0 = state f32
v1 = param f32
v2 = input f32
v3 = mul f32 v1 v0
v4 = add f32 v3 v2
next v4
"""
PULL_BACK = """v5 = input f32
v6 = adjoint f32 v0
v7 = add f32 v5 v6
v8 = mul f32 v7 v1
v9 = mul f32 v7 v0
output v7
d_state v0 v8
d_param v1 v9
"""
ATTRIBUTES = {
    "program": ALONG_TIME
    | {
        "program": STEP + "output v4",
        "inputs": "x:1:1",
        "outputs": "y:1:1",
        "interval": np.int64(2),
    },
    "scan": ALONG_TIME | {"cell": "indrnn_relu"},
    "conv": ALONG_TIME | {"activation": "identity", "newest_first": False},
    "selective": ALONG_TIME | {"softplus": True},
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

    @property
    def family(self):
        return "program" if self.target.endswith("_v2") else self.target.split("_")[2]

    def with_attributes(self, **attributes):
        return dataclasses.replace(self, attributes=self.attributes | attributes)

    def run(self):
        attributes = {
            **ATTRIBUTES[self.family],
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


def program_operands():
    return {
        "x": array((2, 3, 4)),
        "param0": array((1, 1, 4)) / 2,
        "initial_carry0": 4 * array((2, 1, 4)),
        "flags": np.uint8([[1, 1, 2], [0, 1, 1]])[..., None],
        "init0": 6 * array((1, 1, 4)),
    }


def program_forward():
    results = {"y": array((2, 3, 4)), "saved0": array((2, 1, 4)), "final_carry0": array((2, 1, 4))}
    return Call("jax_ext_scan_forward_v2", program_operands(), results | {"scratch": array(3)})


def program_backward():
    operands = {"saved0": np.float32([[[2.5]], [[3]]]) * array(4), "d_y": array((2, 3, 4))}
    operands |= {"d_final_carry0": array((2, 1, 4))}
    results = {"d_x": array((2, 3, 4)), "d_param0": array((1, 1, 4)), "d_init0": array((1, 1, 4))}
    results |= {"d_initial_carry0": array((2, 1, 4)), "scratch": array(16)}
    attributes = {"program": STEP + PULL_BACK, "inputs": "x:1:1 d_y:1:1", "outputs": "d_x:1:1"}
    return Call("jax_ext_scan_backward_v2", program_operands() | operands, results, attributes)


def scan_operands():
    return {
        "u": array((1, 1, 4)) / 2,
        "bias": array((1, 1, 4)),
        "mask": array((1, 1, 1), bool),
        "flags": np.uint8([[3, 1, 2], [0, 3, 1]])[..., None],
        "initial_carry": 4 * array((2, 1, 4)),
    }


def scan_forward():
    results = {
        "output": array((2, 3, 4)),
        "states": array((2, 3, 4)),
        "final_carry": array((2, 1, 4)),
        "scratch": array(3),
    }
    return Call("jax_ext_scan_forward_v1", {"x": array((2, 3, 4))} | scan_operands(), results)


STATES = np.float32([[4, 4, 2], [0, 4, 4]])[..., None] * array(4)


def scan_backward():
    operands = {"states": STATES, "d_output": array((2, 3, 4)), "d_final_carry": array((2, 1, 4))}
    results = {"d_x": array((2, 3, 4)), "d_u": array((1, 1, 4)), "d_bias": array((1, 1, 4))}
    results |= {"d_initial_carry": array((2, 1, 4)), "scratch": array(16)}
    return Call("jax_ext_scan_backward_v1", scan_operands() | operands, results)


def complex_scan(cell, state_dtype, data_dtype):
    x = array((1, 2, 1), data_dtype)
    operands = dict.fromkeys(("a", "b") if cell == "linear_scan" else ("x", "f"), x)
    results = {"output": x, "scratch": array(0, state_dtype)}
    return Call(
        scan_forward().target, operands, results, {"cell": cell, "state_dtype": state_dtype}
    )


def steps(*rows, dtype=np.float32):
    return np.array(rows, dtype)[..., None] * array(4, dtype)


def filter_operands():
    return {
        "x": steps([1, 2, 3], [9, 4, 5]),
        "w": steps([100, 10, 1]),
        "bias": steps([0.5]),
        "flags": np.uint8([[2, 1, 2], [0, 2, 1]])[..., None],
        "first_step": np.int32([[[0]], [[1]]]),
        "initial_carry": steps([6, 7], [8, 9]),
    }


def conv_forward():
    results = {"output": array((2, 3, 4)), "scratch": array(72)}
    return Call("jax_ext_conv_forward_v1", filter_operands(), results)


def conv_backward():
    results = {"d_x": array((2, 3, 4)), "d_w": array((1, 3, 4)), "d_bias": array((1, 1, 4))}
    results |= {"d_initial_carry": array((2, 2, 4)), "scratch": array(72)}
    operands = filter_operands() | {"d_output": array((2, 3, 4))}
    return Call("jax_ext_conv_backward_v1", operands, results)


def mixture_operands():
    """Two channels, each with a weightless component and a unit Gaussian."""
    pairs = {"weight": [0, 1], "mu": [3, 0], "sigma": [1]}
    parameters = {name: np.float32([[pair, pair]]) for name, pair in pairs.items()}
    return {"x": np.full((3, 2, 1), 1.5, np.float32)} | parameters


def potential_forward():
    results = {"f": array((3, 2, 1)), "f_prime": array((3, 2, 1)), "scratch": array(40)}
    return Call("jax_ext_potential_forward_v1", mixture_operands(), results)


def potential_backward():
    operands = mixture_operands() | {"d_f": array((3, 2, 1)), "d_f_prime": array((3, 2, 1))}
    results = {name: array((1, 2, 2)) for name in ("d_weight", "d_mu", "d_sigma")}
    results |= {"d_x": array((3, 2, 1)), "scratch": array(52)}
    return Call("jax_ext_potential_backward_v1", operands, results)


def selective_operands():
    operands = {name: array((2, 18, 4)) for name in ("x", "delta", "z")}
    operands |= {"a": -array((1, 3, 4)), "b": array((2, 18, 3)), "c": array((2, 18, 3))}
    operands |= {"d": array((1, 1, 4)), "delta_bias": array((1, 1, 4))}
    return operands | {"flags": array((2, 18, 1), np.uint8), "initial_carry": array((2, 3, 4))}


def selective_forward():
    results = {"output": array((2, 18, 4)), "final_carry": array((2, 3, 4))}
    results |= {"saved": array((2, 3, 4)), "scratch": array(3)}
    return Call("jax_ext_selective_forward_v1", selective_operands(), results)


def selective_backward():
    operands = selective_operands()
    results = {f"d_{name}": x for name, x in operands.items() if name != "flags"}
    operands |= {"saved": array((2, 3, 4)), "d_final_carry": array((2, 3, 4))}
    operands |= {"d_output": array((2, 18, 4))}
    return Call("jax_ext_selective_backward_v1", operands, results | {"scratch": array(256)})
