"""Learns an image prior by denoising score matching, then denoises a photograph in one step.

The prior on 7×7 patches is a product of Gaussian mixtures, one for each of 48 orthogonal filters K.
Noise of level s just widens each mixture: sigma² = sigma0² + |filter|²·s². The best estimate of a
clean patch is then `y - s²·Kᵀf'(Ky)`. The model follows "Product of Gaussian Mixture
Diffusion Models" (arXiv:2310.12653).
"""

import argparse
import dataclasses
import functools
import math
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from matplotlib.figure import Figure

import photographs
from jax_ext.nnx import GMMPotential

SIDE = 7
FILTERS = SIDE * SIDE - 1  # A patch's mean has no prior.
COMPONENTS = 125
NOISE_RANGE = (0.02, 0.3)
LEVELS_A_STEP = 4
REPORTS = 10
BAND_PIXELS = 2**18
PLOT_FORMATS = (".png", ".jpg", ".pdf", ".svg")

# The means and sigma0 stay on their grid.
TRAINED = nnx.All(
    nnx.Param, nnx.Not(nnx.Any(nnx.PathContains("mu"), nnx.PathContains("log_sigma")))
)


@dataclasses.dataclass(frozen=True)
class Recipe:
    patches_a_level: int
    steps: int


LARGE = Recipe(patches_a_level=4096, steps=10_000)
SMALL = Recipe(patches_a_level=64, steps=1500)


class Prior(nnx.Module):
    def __init__(self, implementation: Literal["kernel", "xla"], rngs: nnx.Rngs) -> None:
        directions = jax.random.normal(rngs.params(), (FILTERS, SIDE * SIDE))
        self.directions = nnx.Param(orthonormal(directions / (2 * SIDE), iterations=30))
        self.log_norms = nnx.Param(jnp.full(FILTERS, math.log(0.7)))
        heavy_tails = -2 * jnp.log1p(20 * jnp.abs(jnp.linspace(-1, 1, COMPONENTS)))
        self.potential = GMMPotential(
            FILTERS,
            COMPONENTS,
            logits_init=nnx.initializers.constant(heavy_tails),
            implementation=implementation,
            rngs=rngs,
        )

    @property
    def filters(self) -> Array:
        # One more step changes nothing, but keeps the gradient along the orthonormal matrices.
        return jnp.exp(self.log_norms[...])[:, None] * orthonormal(self.directions[...], 1)

    def sigma(self, noise: Array | float) -> Array:
        return jnp.hypot(self.potential.sigma, jnp.exp(self.log_norms[...]) * noise)

    def __call__(self, patches: Array, noise: Array) -> Array:
        """Denoises `[..., 49]`."""
        _, f_prime = self.potential(patches @ self.filters.T, self.sigma(noise))
        return patches - noise**2 * f_prime @ self.filters


def orthonormal(rows: Array, iterations: int) -> Array:
    """Newton-Schulz steps towards the nearest orthonormal rows that each sum to 0."""
    rows = rows - rows.mean(1, keepdims=True)
    with jax.default_matmul_precision("highest"):
        for _ in range(iterations):
            rows = 1.5 * rows - 0.5 * (rows @ rows.T) @ rows
    return rows


class PatchSource(nnx.Pytree):
    """Draws patches on the device, from images that lie end to end."""

    def __init__(self, images: list[np.ndarray]) -> None:
        self.pixels = jnp.concatenate([image.ravel() for image in images])
        self.shapes = jnp.array([image.shape for image in images])
        self.starts = jnp.array(np.cumsum([0] + [image.size for image in images[:-1]]))

    def draw(self, key: Array, count: int) -> Array:
        image_key, corner_key, turn_key = jax.random.split(key, 3)
        image = jax.random.randint(image_key, (count,), 0, len(self.starts))
        corner = jax.random.randint(corner_key, (count, 2), 0, self.shapes[image] - SIDE + 1)
        # Flips, a transpose and a change of sign make sixteen patches of each.
        turns = jax.random.bernoulli(turn_key, shape=(4, count, 1))
        down, across = jnp.divmod(jnp.arange(SIDE * SIDE)[None], SIDE)
        down, across = jnp.where(turns[0], across, down), jnp.where(turns[0], down, across)
        row = corner[:, :1] + jnp.where(turns[1], SIDE - 1 - down, down)
        column = corner[:, 1:] + jnp.where(turns[2], SIDE - 1 - across, across)
        patches = self.pixels[self.starts[image, None] + row * self.shapes[image, 1:] + column]
        return jnp.where(turns[3], -patches, patches)


def loss(prior: Prior, source: PatchSource, key: Array, count: int) -> Array:
    """The squared error over the noise's variance, on a batch with one level of noise."""
    patch_key, level_key, noise_key = jax.random.split(key, 3)
    low, high = np.log(NOISE_RANGE)
    noise = jnp.exp(jax.random.uniform(level_key, (), minval=low, maxval=high))
    clean = source.draw(patch_key, count)
    noisy = clean + noise * jax.random.normal(noise_key, clean.shape)
    return jnp.mean((prior(noisy, noise) - clean) ** 2) / noise**2


def train(
    prior: Prior, recipe: Recipe, source: PatchSource, key: Array
) -> Iterator[tuple[int, float]]:
    """Yields the step and the mean loss at each of a few reports."""
    graph, trained, *fixed = nnx.split(prior, TRAINED, ...)
    adam = optax.adam(optax.cosine_decay_schedule(2e-2, recipe.steps))

    def mean_loss(trained: Any, source: PatchSource, key: Array) -> Array:
        model = nnx.merge(graph, trained, *fixed)
        one_level = functools.partial(loss, model, source, count=recipe.patches_a_level)
        return jax.vmap(one_level)(jax.random.split(key, LEVELS_A_STEP)).mean()

    @jax.jit
    def step(
        trained: Any, moments: optax.OptState, source: PatchSource, index: int
    ) -> tuple[Any, optax.OptState, Array]:
        value, gradients = jax.value_and_grad(mean_loss)(
            trained, source, jax.random.fold_in(key, index)
        )
        updates, moments = adam.update(gradients, moments)
        # Entries of unit vectors need smaller steps than logarithms do.
        updates["directions"][...] *= 0.3
        trained = optax.apply_updates(trained, updates)
        trained["directions"][...] = orthonormal(trained["directions"][...], 2)
        return trained, moments, value

    moments = adam.init(trained)
    for indices in np.array_split(np.arange(recipe.steps), min(REPORTS, recipe.steps)):
        losses = []
        for index in indices:
            trained, moments, value = step(trained, moments, source, index)
            losses.append(value)
        nnx.update(prior, trained)
        yield indices[-1] + 1, float(np.mean(jax.device_get(losses)))


@jax.jit
def _denoise_interior(prior: Prior, plane: Array, noise: Array) -> Array:
    """Each pixel's mean over the 49 patches that cover it. The plane loses a border of 6."""
    height, width = (size - SIDE + 1 for size in plane.shape)
    offsets = list(np.ndindex(SIDE, SIDE))
    patches = jnp.stack([plane[i : i + height, j : j + width] for i, j in offsets], -1)
    estimates, edge = prior(patches, noise), SIDE - 1
    covers = [
        estimates[edge - i : height - i, edge - j : width - j, i * SIDE + j] for i, j in offsets
    ]
    return jnp.mean(jnp.stack(covers), 0)


def denoise(prior: Prior, image: np.ndarray, noise: float) -> np.ndarray:
    """Takes `[height, width, colours]` a band of rows at a time, which bounds the memory."""
    height, width, colours = image.shape
    rows, edge = min(height, max(BAND_PIXELS // width, 1)), SIDE - 1
    # Along orthonormal colour axes the noise stays white, and two of the planes are nearly flat.
    axes = np.linalg.qr(np.vander(np.arange(colours), increasing=True))[0].astype(np.float32)
    padded = np.pad(
        image @ axes, [(edge, edge + -height % rows), (edge, edge), (0, 0)], "symmetric"
    )
    planes = [
        np.concatenate(
            [
                _denoise_interior(prior, plane[top : top + rows + 2 * edge], noise)
                for top in range(0, height, rows)
            ]
        )
        for plane in np.moveaxis(padded, -1, 0)
    ]
    return np.stack(planes, -1)[:height] @ axes.T


def psnr(image: np.ndarray, clean: np.ndarray) -> float:
    return float(-10 * np.log10(np.mean((image - clean) ** 2)))


def plot(path: Path, prior: Prior, images: dict[str, np.ndarray], noise: float) -> None:
    figure = Figure(figsize=(12, 8.5), layout="constrained")
    top, (filter_axes, *curve_axes) = figure.subplots(2, 3)
    for axes, (title, image) in zip(top, images.items(), strict=True):
        axes.imshow(np.clip(image, 0, 1), cmap="gray", vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])

    order = np.argsort(prior.log_norms[...])
    tiles = np.asarray(prior.directions[...])[order].reshape(6, 8, SIDE, SIDE)
    tiles = np.pad(tiles, [(0, 0), (0, 0), (1, 0), (1, 0)], constant_values=np.nan)
    filter_axes.imshow(np.block([list(row) for row in tiles])[1:, 1:], cmap="gray")
    filter_axes.set(title="filters, by norm", xticks=[], yticks=[])

    responses = np.linspace(-1, 1, 401, dtype=np.float32)
    for axes, level in zip(curve_axes, (0, noise), strict=True):
        f, _ = prior.potential(np.tile(responses[:, None], FILTERS), prior.sigma(level))
        axes.plot(responses, f, linewidth=0.5)
        axes.set(title=f"potentials at noise {level:g}", xlabel="filter response", ylabel="f")
    figure.savefig(path, dpi=120)


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "image",
        type=Path,
        nargs="?",
        help=f"an image to add noise to and denoise, of up to {photographs.MAX_PIXELS:,} pixels. "
        "Its first frame is used, on white where it is transparent (default: camera)",
    )
    parser.add_argument("--noise", type=float, default=0.1, help="its level, where white is 1")
    parser.add_argument("--size", choices=["large", "small"], help="default: small on a CPU")
    parser.add_argument("--steps", type=int, help="training steps (default: set by size)")
    parser.add_argument("--plot", type=Path, default=Path("denoise.png"), help="where to save it")
    parser.add_argument("--implementation", choices=["kernel", "xla"], default="kernel")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    if not 0 < arguments.noise <= 1:
        parser.error(f"--noise must be above 0 and at most 1, got {arguments.noise}")
    if arguments.steps is not None and arguments.steps < 1:
        parser.error(f"--steps must be at least 1, got {arguments.steps}")
    if arguments.seed < 0:
        parser.error(f"--seed must not be negative, got {arguments.seed}")
    if not arguments.plot.parent.is_dir() or arguments.plot.suffix.lower() not in PLOT_FORMATS:
        parser.error(f"--plot must end in one of {PLOT_FORMATS}, in an existing folder")
    if arguments.image and arguments.plot.resolve() == arguments.image.resolve():
        parser.error(f"--plot would overwrite {arguments.image}")
    return arguments


def main(argv: list[str] | None = None) -> float:
    """Returns the gain in PSNR, in dB."""
    arguments = parse_arguments(argv)
    try:
        clean = photographs.read(arguments.image) if arguments.image else photographs.held_out()
    except photographs.ImageError as error:
        sys.exit(f"error: {error}")
    rng, level = np.random.default_rng(arguments.seed), arguments.noise
    noisy = clean + level * rng.standard_normal(clean.shape, np.float32)

    device = jax.devices()[0]
    size = arguments.size or ("small" if device.platform == "cpu" else "large")
    recipe = {"large": LARGE, "small": SMALL}[size]
    recipe = dataclasses.replace(recipe, steps=arguments.steps or recipe.steps)
    print(f"{FILTERS} filters of {SIDE}×{SIDE}, each with {COMPONENTS} components")
    print(f"device: {device.device_kind}, implementation: {arguments.implementation}", flush=True)

    start, rngs = time.perf_counter(), nnx.Rngs(arguments.seed)
    prior, source = Prior(arguments.implementation, rngs), PatchSource(photographs.training_set())
    for step, error_share in train(prior, recipe, source, rngs()):
        seconds = time.perf_counter() - start
        print(
            f"step {step:5}/{recipe.steps}  error over noise {error_share:.3f}  {seconds:4.0f} s",
            flush=True,
        )

    denoised = denoise(prior, noisy, level)
    before, after = psnr(noisy, clean), psnr(denoised, clean)
    print(
        f"PSNR at noise {level:g}: {before:.2f} dB noisy, {after:.2f} dB denoised, "
        f"a gain of {after - before:.2f} dB"
    )
    images = {
        "clean": clean,
        f"noisy, {before:.2f} dB": noisy,
        f"denoised, {after:.2f} dB": denoised,
    }
    plot(arguments.plot, prior, images, level)
    print(f"saved {arguments.plot}")
    return after - before


if __name__ == "__main__":
    main()
