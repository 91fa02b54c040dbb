"""One interface for our ops and their peers."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array

from harness import timing
from harness.case import Case, Row

T = TypeVar("T")


def _unchanged(arrays: Any) -> Any:
    return arrays


@dataclasses.dataclass(frozen=True)
class Contender:
    """Both functions take the arguments that `prepare` makes of a case's `Inputs`."""

    forward: Callable[..., Any]
    both: Callable[..., Any]
    """Returns what `restore` turns into the outputs, then each operand's gradient."""
    memory: Callable[..., int] | None = None
    """The peak bytes that `both` allocates, its results included."""
    clock: Callable[..., float] = timing.device_time
    prepare: Callable[[Any], Any] = _unchanged
    restore: Callable[[Any], Any] = _unchanged


Peers = dict[str, Callable[[Case], Iterator[Contender]]]


class Skipped(Exception):
    """A peer cannot run here. The message says why."""


def ready(prepare: Callable[[str], T], names: Iterable[str]) -> tuple[dict[str, T], Row]:
    """What `prepare` makes of each peer that can run, and the report's entries for the others."""
    prepared, skipped = {}, {}
    for name in names:
        try:
            prepared[name] = prepare(name)
        except Skipped as reason:
            skipped[name] = {"skipped": str(reason)}
    return prepared, skipped


def gpu_module(name: str) -> Any:
    """Imports a module that a GPU peer needs, or skips the peer."""
    if jax.default_backend() != "gpu":
        raise Skipped("needs a GPU")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise Skipped(f"{error.name} is not installed") from error


def of_jax(op: Callable[..., Any], **fields: Any) -> Contender:
    def forward(operands: Any, _: Array, options: Any) -> Array:
        return op(*operands, **options)

    def both(operands: Any, cotangent: Array, options: Any) -> tuple[Array, ...]:
        output, pull_back = jax.vjp(functools.partial(op, **options), *operands)
        return *jax.tree.leaves(output), *pull_back(cotangent)

    def memory(*arguments: Any) -> int:
        plan: Any = jitted.lower(*arguments).compile().memory_analysis()
        return plan.temp_size_in_bytes + plan.output_size_in_bytes

    jitted = jax.jit(both)
    return Contender(jax.jit(forward), jitted, memory, **fields)


def to_torch(operands: tuple[Array, ...], cotangent: Any) -> tuple[Any, Any]:
    torch = gpu_module("torch")
    leaves, d_output = jax.tree.map(torch.from_dlpack, jax.block_until_ready((operands, cotangent)))
    return [leaf.requires_grad_() for leaf in leaves], d_output


def from_torch(tensors: Any) -> list[Array]:
    return [jnp.from_dlpack(tensor.contiguous()) for tensor in tensors]


@contextlib.contextmanager
def skipping_compiler_faults() -> Iterator[None]:
    """Triton crashes on some shapes, which must not cost the rest of the row."""
    try:
        yield
    except gpu_module("torch._inductor.exc").InductorError as error:
        raise Skipped(f"torch.compile failed: {str(error).splitlines()[0]}") from error


def of_torch(op: Callable[..., Any], **fields: Any) -> Contender:
    """`op` takes the operands. `prepare` must give leaves that require gradients."""
    torch = gpu_module("torch")

    @skipping_compiler_faults()
    def forward(operands: Any, *_: Any) -> Any:
        with torch.no_grad():
            output = op(*operands)
        torch.cuda.synchronize()
        return output

    @skipping_compiler_faults()
    def both(operands: Any, cotangent: Any, *_: Any) -> tuple[Any, ...]:
        output = op(*operands)
        gradients = torch.autograd.grad(output, operands, cotangent)
        torch.cuda.synchronize()
        return *(each.detach() for each in jax.tree.leaves(output)), *gradients

    def memory(*arguments: Any) -> int:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        both(*arguments)
        return torch.cuda.max_memory_allocated() - before

    return Contender(forward, both, memory, **fields)
