"""What layers draw their parameters from."""

from flax import nnx
from flax.typing import Initializer


def check_sources(rngs: nnx.Rngs, **initializers: Initializer | None) -> None:
    if not isinstance(rngs, nnx.Rngs):
        raise TypeError(f"rngs must be an nnx.Rngs, such as nnx.Rngs(0), got {rngs!r:.80}")
    for name, initializer in initializers.items():
        if not callable(initializer):
            raise TypeError(
                f"{name} must be a function of a key, a shape and a dtype, such as "
                f"nnx.initializers.constant(0.1), got {initializer!r:.80}"
            )
