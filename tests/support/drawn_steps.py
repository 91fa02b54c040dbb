"""Hypothesis strategies for steps, with operands and options to run them on."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import strategies as st
from jax import lax

from cases.user_steps import spike
from problems import random_ids


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))

# Each keeps moderate values moderate. Thresholds are odd numbers, which no value meets exactly.
AFFINE = {
    "add": lambda a, b, c: 0.5 * (a + b),
    "sub": lambda a, b, c: 0.5 * (a - b),
    "neg": lambda a, b, c: -a,
    "scale": lambda a, b, c: a / 1.25 + 0.1,
}
OTHERS = {
    "gate": lambda a, b, c: jax.nn.sigmoid(a) * b,
    "blend": lambda a, b, c: b + jax.nn.sigmoid(a) * (c - b),
    "tanh": lambda a, b, c: jnp.tanh(a),
    "sin": lambda a, b, c: 0.7 * jnp.sin(a + 0.3 * b),
    "ratio": lambda a, b, c: a / (1 + b * b),
    "relu": lambda a, b, c: jax.nn.relu(a - 0.0137),
    "clip": lambda a, b, c: jnp.clip(a, -0.4173, 0.6291),
    "where": lambda a, b, c: jnp.where(a > 0.1371, b, c),
    "softplus": lambda a, b, c: jax.nn.softplus(a) - 0.7,
    "spike": lambda a, b, c: 0.5 * spike(a - 0.2113),
    "stop": lambda a, b, c: lax.stop_gradient(a),
    "erf": lambda a, b, c: jax.jit(lax.erf)(0.8 * a),
    "complex": lambda a, b, c: (0.5 * jnp.exp(1j * a) * (b + 1j * c)).real,
    "integer": lambda a, b, c: 0.25 * ((3 * a + 0.4137).astype("int32") % 3),
    "checkpoint": lambda a, b, c: jax.checkpoint(lambda a, b: 0.5 * jnp.cos(a) * b)(a, b),
}
OPERATIONS = AFFINE | OTHERS


@dataclasses.dataclass(frozen=True)
class DrawnStep:
    """Its values are the states, the parameters, the inputs, and then each operation's result."""

    state_kinds: tuple[str, ...]
    packing: str
    """How the states of the whole shape are held."""
    param_kinds: tuple[str, ...]
    input_kinds: tuple[str, ...]
    operations: tuple[tuple[str, int, int, int], ...]
    next_states: tuple[int, ...]
    clips: bool
    outputs: tuple[tuple[str, int], ...]
    steps: int
    batch: tuple[int, ...]
    channels: int
    uses: frozenset[str]
    seed: int

    def shape(self, kind):
        row = (*self.batch, 1)
        return {"whole": (*self.batch, self.channels), "row": row, "channel": (self.channels,)}.get(
            kind, ()
        )

    def packed(self, states):
        pack = {
            "tuple": tuple,
            "blocks": lambda x: jnp.concatenate(x, -1),
            "pairs": lambda x: jnp.stack(x, -1),
        }
        count = self.state_kinds.count("whole")
        return pack[self.packing](states[:count]), tuple(states[count:])

    def unpacked(self, state):
        whole, others = state
        if self.packing == "blocks":
            whole = jnp.split(whole, self.state_kinds.count("whole"), -1)
        elif self.packing == "pairs":
            whole = [whole[..., at] for at in range(whole.shape[-1])]
        return [*whole, *others]

    def __call__(self, params, state, xs):
        own, matrix = params
        values = [*self.unpacked(state), *own]
        for kind, x in zip(self.input_kinds, xs, strict=True):
            cuts = {"projected": lambda x: [x @ matrix], "halves": lambda x: jnp.split(x, 2, -1)}
            values += cuts.get(kind, lambda x: [x])(x)
        for name, *operands in self.operations:
            values.append(OPERATIONS[name](*(values[at % len(values)] for at in operands)))

        def fitting(at, shape):
            """A value that broadcasts to a shape. Small numbers stand for late values."""
            fit = [x for x in values if np.broadcast_shapes(x.shape, shape) == shape]
            return jnp.broadcast_to(fit[~at % len(fit)], shape)

        after = [
            0.9 * fitting(at, self.shape(kind))
            for at, kind in zip(self.next_states, self.state_kinds, strict=True)
        ]
        if self.packing != "tuple" and self.state_kinds.count("whole") < len(self.state_kinds):
            # A packed leaf broadcasts with the others only once the step has cut it.
            after[0] += 0.05 * values[0]
        after[0] = clipped(after[0]) if self.clips else after[0]
        ways = {
            "plain": lambda y: y,
            "summed": lambda y: y.sum(-1),
            "compared": lambda y: y > 0.0713,
        }
        return self.packed(after), [
            ways[way](fitting(at, self.shape("whole"))) for way, at in self.outputs
        ]

    @property
    def static_options(self):
        return {"reverse": "reverse" in self.uses} | (
            {"time_major": False} if "batch_major" in self.uses else {}
        )

    @property
    def has_rows(self):
        return bool(self.uses - {"reverse"})

    def operands(self):
        """The parameters, `init`, `xs` and the options that are arrays."""
        rng = np.random.default_rng(self.seed)
        axis = len(self.batch) if "batch_major" in self.uses else 0

        def states():
            return self.packed([rng.uniform(-1, 1, self.shape(kind)) for kind in self.state_kinds])

        def series(kind):
            width = {"whole": self.channels, "halves": 2 * self.channels, "row": 1, "projected": 3}[
                kind
            ]
            noise = rng.choice([0.01, 1]) * rng.standard_normal((self.steps, *self.batch, width))
            return np.moveaxis(rng.uniform(-1, 1) + noise, 0, axis)

        own = [rng.uniform(-1, 1, self.shape(kind)) for kind in self.param_kinds]
        options = {
            "initial_carry": states(),
            "reset_carry": rng.random(self.batch) < 0.5,
            "seq_lengths": rng.integers(0, self.steps + 2, self.batch, np.int32),
            "segment_ids": np.moveaxis(random_ids(rng, self.batch, self.steps), -1, axis),
        }
        used = {name: value for name, value in options.items() if name in self.uses}
        params = own, rng.uniform(-0.5, 0.5, (3, self.channels))
        return params, states(), [series(kind) for kind in self.input_kinds], used


def _tuples(element, least, most):
    return st.lists(element, min_size=least, max_size=most).map(tuple)


@st.composite
def steps(draw):
    options = [
        "reverse",
        "batch_major",
        "initial_carry",
        "reset_carry",
        "seq_lengths",
        "segment_ids",
    ]
    uses = draw(st.frozensets(st.sampled_from(options[:1] if draw(st.booleans()) else options)))
    small = ["row"] if uses - {"reverse"} else ["row", "channel", "scalar"]
    state_kinds = ("whole",) * draw(st.integers(1, 3)) + draw(_tuples(st.sampled_from(small), 0, 2))
    names = draw(
        st.sampled_from([[*AFFINE], [*AFFINE, "gate", "clip"], [*OPERATIONS], [*OPERATIONS]])
    )
    value = st.integers(-6, 12)
    return DrawnStep(
        state_kinds=state_kinds,
        packing=draw(st.sampled_from(["tuple", "blocks", "pairs"])),
        param_kinds=draw(_tuples(st.sampled_from(["channel", "scalar", "row", "whole"]), 0, 3)),
        input_kinds=draw(_tuples(st.sampled_from(["whole", "halves", "row", "projected"]), 1, 3)),
        operations=draw(_tuples(st.tuples(st.sampled_from(names), value, value, value), 2, 12)),
        next_states=tuple(draw(st.integers(0, 4)) for _ in state_kinds),
        clips=draw(st.integers(0, 4)) == 4,
        outputs=draw(
            _tuples(
                st.tuples(
                    st.sampled_from(["plain", "plain", "summed", "compared"]), st.integers(0, 6)
                ),
                0,
                2,
            )
        ),
        steps=draw(st.sampled_from([1, 2, 7, 16, 17, 33, 70, 300, 1100])),
        batch=draw(st.sampled_from([(), (1,), (3,), (2, 3), (37,)])),
        channels=draw(st.sampled_from([1, 2, 5, 32, 66, 260])),
        uses=uses,
        seed=draw(st.integers(0, 2**16)),
    )
