"""How a step is told that it cannot run on the kernels."""

from jax_ext._scan.graph import Equation

NOT_ELEMENT_WISE = "is no element-wise operation of the kernels, yet leads to the next state"


class RefusalError(ValueError):
    def __init__(self, reason: str, equation: Equation | None = None) -> None:
        self.reason = (
            reason if equation is None else f"`{equation.name}` at {equation.source} {reason}"
        )
        super().__init__(
            f"jax_ext.scan cannot fuse this step: {self.reason}. "
            'Pass implementation="xla" to run any step, unfused.'
        )
