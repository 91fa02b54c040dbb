"""The peers of the recurrences. Each yields its settings, of which the best counts."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from harness import timing
from harness.case import Case, Inputs
from harness.contender import Contender, Peers, from_torch, gpu_module, of_jax, of_torch, to_torch
from peers.affine_cells import coefficients, in_jax, in_torch, scanned

# Unrolling saves launches on a GPU. On a CPU, much of it is several times slower than none.
UNROLLS = {"gpu": (8, 64), "cpu": (1, 2, 4, 8)}
IN_JAX = ("lax.scan", "associative_scan")


def lax_scan(case: Case) -> Iterator[Contender]:
    """A loop on time-major data, with as little as possible inside it."""
    rows, steps, channels = case.sizes

    def for_each_row(param: Array) -> Array:
        """So that its gradient is summed over rows once, and not at every step."""
        return jnp.broadcast_to(param, (rows, channels))

    def loop(unroll: int, step: Callable[..., Array], *inputs: Array) -> Array:
        def body(h: Array, values: tuple[Array, ...]) -> tuple[Array, Array]:
            h = step(h, *values)
            return h, h

        return lax.scan(body, jnp.zeros_like(inputs[0][0]), inputs, unroll=unroll)[1]

    def sru(unroll: int, gates: Array, skip: Array, v: Array, bias: Array) -> Array:
        """Only the forget gate has to be inside the loop."""

        def step(c: Array, z: Array, f: Array) -> Array:
            return z + jax.nn.sigmoid(f + v_f * c) * (c - z)

        (z, f, r), v_f = jnp.split(gates, 3, axis=-1), for_each_row(v[0])
        c = loop(unroll, step, z, f + bias[None, :1])
        previous = jnp.concatenate([jnp.zeros_like(c[:1]), c[:-1]])
        return skip + jax.nn.sigmoid(r + v[None, 1:] * previous + bias[None, 1:]) * (c - skip)

    def op(unroll: int, *operands: Array) -> Array:
        if case.op == "sru":
            return sru(unroll, *operands)
        if not case.op.startswith("indrnn"):
            scan = functools.partial(loop, unroll, lambda h, a, b: a * h + b)
            return scanned(scan, *coefficients(case.op, in_jax(time_axis=0), *operands))
        x, u, bias = operands
        activation = jnp.tanh if case.op == "indrnn_tanh" else jax.nn.relu
        u, bias = for_each_row(u), for_each_row(bias)
        return loop(unroll, lambda h, x: activation(x + bias + u * h), x)

    def swap(arrays: Any) -> Any:
        return jax.tree.map(lambda x: x.swapaxes(0, case.time_axis) if x.ndim == 3 else x, arrays)

    unrolls = UNROLLS[jax.default_backend()]
    # A loop that is unrolled whole has no launch gaps to count.
    is_loop = steps > max(unrolls)
    clock = timing.wall_time if is_loop else timing.device_time
    for unroll in unrolls if is_loop else [steps]:
        yield of_jax(functools.partial(op, unroll), clock=clock, prepare=swap, restore=swap)


def associative_scan(case: Case) -> Iterator[Contender]:
    def combine(early: tuple[Array, Array], late: tuple[Array, Array]) -> tuple[Array, Array]:
        return late[0] * early[0], late[0] * early[1] + late[1]

    def scan(a: Array, b: Array) -> Array:
        return lax.associative_scan(combine, (a, b), axis=case.time_axis)[1]

    yield of_jax(lambda *xs: scanned(scan, *coefficients(case.op, in_jax(case.time_axis), *xs)))


def accelerated_scan(case: Case) -> Iterator[Contender]:
    """Its Triton kernel, on data that is already `[B, D, T]`."""
    yield of_torch(
        gpu_module("accelerated_scan.scalar").scan,
        prepare=lambda inputs: to_torch(*jax.tree.map(jnp.matrix_transpose, inputs[:2])),
        restore=lambda results: [x.mT for x in from_torch(results)],
    )


def gated_accelerated_scan(case: Case) -> Iterator[Contender]:
    """That kernel on our `[B, T, k·D]` input. `torch.compile` fuses its gates and transposes."""
    torch, scan = gpu_module("torch"), gpu_module("accelerated_scan.scalar").scan

    def channels_first(*operands: Any) -> list[Any]:
        return [x.mT.contiguous() for x in coefficients(case.op, in_torch(torch), *operands)]

    torch.compiler.reset()
    before = torch.compile(channels_first, dynamic=False)
    after = torch.compile(lambda h: h.mT.contiguous(), dynamic=False)
    yield of_torch(
        lambda *operands: after(scanned(scan, *before(*operands))),
        prepare=lambda inputs: to_torch(*inputs[:2]),
        restore=from_torch,
    )


def fla_hgrn(case: Case) -> Iterator[Contender]:
    """fla-core's two kernels, on gates that are already logarithms."""
    hgrn = gpu_module("fla.ops.hgrn")

    def prepare(inputs: Inputs) -> tuple[Any, Any]:
        a, b = inputs.operands
        return to_torch((jnp.log(a), b), inputs.cotangent)

    def restore(results: Any) -> tuple[Array, ...]:
        output, d_log_a, d_b = from_torch(results)
        return output, d_log_a / case.inputs(0).operands[0], d_b

    for kernel in (hgrn.fused_recurrent_hgrn, hgrn.chunk_hgrn):
        op = functools.partial(lambda kernel, log_a, b: kernel(b, log_a)[0], kernel)
        yield of_torch(op, prepare=prepare, restore=restore)


def thread_per_column(case: Case) -> Iterator[Contender]:
    """The textbook CUDA kernel in thread_per_column.cu, at two block sizes."""
    cupy = gpu_module("cupy")
    source = Path(__file__).with_name("thread_per_column.cu").read_text()
    module = cupy.RawModule(code=source, options=(f"-DTANH={int(case.op == 'indrnn_tanh')}",))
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

    def prepare(inputs: Inputs) -> list[Any]:
        return [
            cupy.from_dlpack(x.block_until_ready()) for x in (*inputs.operands, inputs.cotangent)
        ]

    for block in (32, 256):
        yield Contender(
            functools.partial(forward, block),
            functools.partial(both, block),
            prepare=prepare,
            restore=lambda arrays: [jnp.asarray(array.get()) for array in arrays],
        )


def in_plain_jax(case: Case) -> Peers:
    is_affine = case.op != "sru" and not case.op.startswith("indrnn")
    return {"lax.scan": lax_scan} | ({"associative_scan": associative_scan} if is_affine else {})


def peers_of(case: Case) -> Peers:
    if case.dtype == "bfloat16" or case.option:
        return {}
    peers = in_plain_jax(case)
    if case.op.startswith("indrnn"):
        return peers | {"thread per column": thread_per_column}
    if case.op == "linear_scan":
        return peers | {"accelerated-scan": accelerated_scan, "fla HGRN": fla_hgrn}
    if case.op in ("min_gru", "rg_lru"):
        return peers | {"accelerated-scan": gated_accelerated_scan}
    return peers
