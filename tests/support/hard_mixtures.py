"""Operands for `mixtures.mixture`, with 125 components, that are hard to get right."""

import numpy as np

NARROW = 2 / 124
SHAPE = (700, 3)


def x_from(draw):
    return lambda rng, _: draw(rng)


def log_uniform(low, high):
    return lambda rng, size: np.exp(rng.uniform(np.log(low), np.log(high), size))


def some_zero(rng, size):
    return rng.random(size) * (rng.random(size) < 0.3)


def two_clusters(rng, size):
    return np.where(np.abs(np.linspace(-1, 1, size[1])) > 0.8, rng.random(size), 0)


FAR = x_from(lambda rng: rng.normal(size=SHAPE) * np.geomspace(1, 100, SHAPE[0])[:, None])
HARD = {
    "broad": {},
    "narrow": {"sigma": NARROW},
    "zero weights": {"weight": some_zero},
    "zero weights, narrow": {"weight": some_zero, "sigma": NARROW},
    # Halfway between them, f' is the small difference of two large slopes, and so ill-conditioned.
    "two clusters": {
        "weight": two_clusters,
        "x": x_from(lambda rng: rng.uniform(0.05, 1.2, SHAPE) * rng.choice([-1, 1], SHAPE)),
        "sigma": 0.05,
    },
    "weights from 1e-14": {"weight": log_uniform(1e-14, 1), "sigma": NARROW},
    "weights from 1e-37": {"weight": log_uniform(1e-37, 1), "sigma": NARROW},
    "tiny weights": {"weight": log_uniform(1e-30, 1e-25)},
    "huge weights": {"weight": log_uniform(1e20, 1e25), "sigma": NARROW},
    "peaked weights": {
        "weight": lambda _, size: np.exp(-30 * np.abs(np.linspace(-1, 1, 125))) * np.ones(size),
        "sigma": NARROW,
    },
    "far x": {"x": FAR},
    "far x, narrow": {"x": FAR, "sigma": NARROW},
    "far x, each sigma": {"x": FAR, "sigma": log_uniform(0.29, 0.31)},
    "far x, equal sigmas": {"x": FAR, "sigma": lambda _, size: np.full(size, 0.3)},
    "tiny sigma": {"sigma": 1e-3},
    "huge sigma": {"sigma": 1e3, "x": x_from(lambda rng: rng.normal(0, 1e3, SHAPE))},
    "huge sigma, far x": {"sigma": 30, "x": x_from(lambda rng: rng.normal(0, 1e3, SHAPE))},
    "unsorted means": {
        "mu": lambda rng, _: rng.permutation(np.linspace(-1, 1, 125)),
        "sigma": NARROW,
    },
    "descending means": {"mu": np.linspace(1, -1, 125), "sigma": NARROW},
    "uneven means": {"mu": np.linspace(-1, 1, 125) ** 5, "sigma": NARROW},
    "equal means": {"mu": np.full(125, 0.25)},
    "means for each channel": {
        "mu": lambda rng, size: np.sort(rng.normal(size=size)),
        "sigma": 0.03,
    },
    "distant means": {
        "mu": np.linspace(999, 1001, 125),
        "x": x_from(lambda rng: rng.normal(1000, 0.5, SHAPE)),
        "sigma": NARROW,
    },
    "each sigma": {"sigma": log_uniform(0.01, 0.03)},
    "sigmas from 1e-3 to 10": {"sigma": log_uniform(1e-3, 10), "weight": some_zero},
}
