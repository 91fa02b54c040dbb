"""Our op and its peers, behind one interface."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

import jax_ext
import timing
from cases import Case

UNROLLS = (1, 8, 32)


def _unchanged(arrays: timing.Arguments) -> timing.Arguments:
    return arrays


@dataclasses.dataclass(frozen=True)
class Contender:
    """Both functions take what `prepare` makes of one of a case's input sets."""

    forward: Callable[..., Any]
    both: Callable[..., Any]
    """Returns what `restore` turns into `(h, d_x, d_u, d_bias)`."""
    clock: Callable[..., float] = timing.device_time
    prepare: Callable[[timing.Arguments], timing.Arguments] = _unchanged
    restore: Callable[[timing.Arguments], timing.Arguments] = _unchanged


class Skipped(Exception):
    """A peer cannot run here. The message says why."""


def _differentiated(op: Callable[..., Array], **fields: Any) -> Contender:
    def forward(x: Array, u: Array, bias: Array, _: Array, options: Any) -> Array:
        return op(x, u, bias, **options)

    def both(x: Array, u: Array, bias: Array, cotangent: Array, options: Any) -> tuple[Array, ...]:
        h, pull_back = jax.vjp(functools.partial(op, **options), x, u, bias)
        return h, *pull_back(cotangent)

    return Contender(jax.jit(forward), jax.jit(both), **fields)


def ours(case: Case, implementation: str = "kernel") -> Contender:
    options: dict[str, Any] = {"implementation": implementation, **case.static_options}
    return _differentiated(functools.partial(jax_ext.indrnn, **options))


def lax_scan(case: Case) -> Iterator[Contender]:
    """A scan as users write it, on time-major data, at several unrolls."""
    activation = {"relu": jax.nn.relu, "tanh": jnp.tanh}[case.activation]

    def op(unroll: int, x: Array, u: Array, bias: Array) -> Array:
        def step(h: Array, x_t: Array) -> tuple[Array, Array]:
            h = activation(x_t + bias[None] + u[None] * h)
            return h, h

        return lax.scan(step, jnp.zeros_like(x[0]), x, unroll=unroll)[1]

    def swap(arrays: timing.Arguments) -> timing.Arguments:
        return jax.tree.map(lambda x: x.swapaxes(0, 1) if x.ndim == 3 else x, arrays)

    for unroll in UNROLLS:
        fields = {"clock": timing.wall_time, "prepare": swap, "restore": swap}
        yield _differentiated(functools.partial(op, unroll), **fields)


def thread_per_column(case: Case) -> Iterator[Contender]:
    """The textbook CUDA kernel in thread_per_column.cu, at two block sizes."""
    if jax.default_backend() != "gpu":
        raise Skipped("needs a GPU")
    try:
        import cupy
    except ImportError as error:
        raise Skipped("cupy is not installed") from error

    source = Path(__file__).with_name("thread_per_column.cu").read_text()
    module = cupy.RawModule(code=source, options=(f"-DTANH={int(case.activation == 'tanh')}",))
    rows, _, channels = case.shape

    def launch(kernel: str, block: int, threads: int, *arrays: Any) -> None:
        arguments = (*arrays, *map(np.int64, case.shape))
        module.get_function(kernel)((-(-threads // block),), (block,), arguments)
        cupy.cuda.get_current_stream().synchronize()

    def forward(block: int, x: Any, u: Any, bias: Any, _: Any) -> Any:
        h = cupy.empty_like(x)
        launch("forward", block, rows * channels, x, u, bias, h)
        return h

    def both(block: int, x: Any, u: Any, bias: Any, cotangent: Any) -> tuple[Any, ...]:
        h, d_x = forward(block, x, u, bias, None), cupy.empty_like(x)
        shares, sums = cupy.empty((2, rows, channels), "f4"), cupy.empty((2, channels), "f4")
        launch("backward", block, rows * channels, h, u, cotangent, d_x, shares)
        launch("sum_rows", block, 2 * channels, shares, sums)
        return h, d_x, sums[0], sums[1]

    for block in (32, 256):
        yield Contender(
            functools.partial(forward, block),
            functools.partial(both, block),
            prepare=lambda arrays: tuple(map(cupy.from_dlpack, jax.block_until_ready(arrays[:4]))),
            restore=lambda arrays: tuple(jnp.asarray(array.get()) for array in arrays),
        )


PEERS = {"lax.scan": lax_scan, "thread per column": thread_per_column}
