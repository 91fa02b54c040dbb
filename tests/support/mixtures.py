"""Seeded calls of `gmm_potential`, and an oracle for them that shares no code with jax_ext."""

import dataclasses
import decimal
import functools

import jax
import jax.numpy as jnp
import numpy as np

import jax_ext
from problems import TOLERANCES, assert_close

NAMES = ("x", "weight", "mu", "sigma")


@functools.partial(jax.jit, static_argnums=(0, 1))
def _run(channel_axis, implementation, operands, cotangents):
    options = {"channel_axis": channel_axis, "implementation": implementation}
    (f, f_prime), pull_back = jax.vjp(lambda xs: jax_ext.gmm_potential(**xs, **options), operands)
    return {"f": f, "f_prime": f_prime} | {f"d_{k}": d for k, d in pull_back(cotangents)[0].items()}


@dataclasses.dataclass
class Mixture:
    operands: dict
    cotangents: tuple
    channel_axis: int = -1
    copies: int = 1
    """A call has so many of each element, which makes it large at no cost to the oracle."""

    def run(self, implementation):
        x, *cotangents = (
            np.stack([each] * self.copies) if self.copies > 1 else each
            for each in (self.operands["x"], *self.cotangents)
        )
        axis = self.channel_axis + (self.copies > 1 and self.channel_axis >= 0)
        with jax.enable_x64(any(x.dtype == np.float64 for x in self.operands.values())):
            results = _run(axis, implementation, self.operands | {"x": x}, tuple(cotangents))
            results = jax.device_get(results)
        if self.copies > 1:
            results |= {name: results[name][-1] for name in ("f", "f_prime", "d_x")}
        return results

    @np.errstate(all="ignore")
    def expected(self):
        """From the definition, in extended precision, with the components as an axis."""
        x, weight, mu, sigma = (np.longdouble(np.float64(self.operands[name])) for name in NAMES)
        x, a, b = (
            np.moveaxis(np.float64(each), self.channel_axis, -1)[..., None]
            for each in (x, *self.cotangents)
        )
        sigmas = sigma if sigma.ndim == 2 else sigma[:, None]
        slope, squared = (x - mu) / sigmas**2, ((x - mu) / sigmas) ** 2
        log_density = -squared / 2 - np.log(np.sqrt(2 * np.pi) * sigmas)
        top = (np.log(weight) + log_density).max(-1, keepdims=True)
        terms = np.exp(np.log(weight) + log_density - top)
        total = terms.sum(-1, keepdims=True)
        r = terms / total
        f_prime = (r * slope).sum(-1, keepdims=True)
        c = b * (slope - f_prime) - a
        d_mu = r * (c * slope - b / sigmas**2)
        d_sigma = r * (c * (squared - 1) - 2 * b * slope) / sigmas
        d_weight = np.exp(np.minimum(log_density - top, 1e4)) / total * c

        per_element = {"f": -top - np.log(total), "f_prime": f_prime, "d_x": -d_mu}
        results = {k: np.moveaxis(v.sum(-1), -1, self.channel_axis) for k, v in per_element.items()}
        d_weight, d_mu, d_sigma = (
            self.copies * v.sum(tuple(range(v.ndim - 2))) for v in (d_weight, d_mu, d_sigma)
        )
        results["d_weight"] = d_weight
        results["d_mu"] = d_mu if mu.ndim == 2 else d_mu.sum(0)
        results["d_sigma"] = d_sigma if sigma.ndim == 2 else d_sigma.sum(1)
        return {name: np.float64(value) for name, value in results.items()}

    def check(self, implementation):
        results, expected = self.run(implementation), self.expected()
        for name, value in results.items():
            source = self.operands[name[2:] if name.startswith("d_") else "x"]
            assert value.dtype == source.dtype, name
            dtypes = (value.dtype.name, self.operands["x"].dtype.name)
            tolerance = max(TOLERANCES[dtype][name.startswith("d_")] for dtype in dtypes)
            if name == "d_weight":
                _assert_weight_gradient(value, expected[name], source, tolerance)
            else:
                assert_close(value, expected[name], tolerance, name)
        return results


def exactly(case, channel):
    """The results of a channel with one element, in as many digits as any scales need."""
    with decimal.localcontext(prec=200):
        x, a, b, weight, mu, sigma = (
            np.array([decimal.Decimal(float(v)) for v in np.atleast_1d(array[channel])])
            for array in (case.operands["x"], *case.cotangents, *map(case.operands.get, NAMES[1:]))
        )
        slope, squared = (x - mu) / sigma**2, ((x - mu) / sigma) ** 2
        nearest = squared[weight > 0].min()
        density = (
            np.exp(np.clip((nearest - squared) / 2, *map(decimal.Decimal, (-5000, 5000)))) / sigma
        )
        total = (weight * density).sum()
        r = weight * density / total
        c = b * (slope - (r * slope).sum()) - a
        d_mu, d_sigma = (
            r * (c * slope - b / sigma**2),
            r * (c * (squared - 1) - 2 * b * slope) / sigma,
        )
        results = {
            "f": [nearest / 2 - total.ln() + decimal.Decimal(2 * np.pi).ln() / 2],
            "f_prime": [(r * slope).sum()],
            "d_x": [-d_mu.sum()],
            "d_weight": density / total * c,
            "d_mu": d_mu,
            "d_sigma": d_sigma if sigma.size > 1 else [d_sigma.sum()],
        }
    return {name: np.array(values, float) for name, values in results.items()}


def _assert_weight_gradient(actual, expected, weight, tolerance):
    """They span many orders of magnitude, so they are compared at several scales."""
    info = jnp.finfo(actual.dtype)
    actual, weight = np.float64(actual), np.float64(weight)
    assert np.isfinite(actual).all()
    fits = np.abs(expected) < float(info.max)
    assert (np.abs(actual[~fits]) >= 2.0 ** (info.maxexp * 25 // 32)).all()
    scale = np.abs(expected[fits]).max(initial=1e-300)
    assert_close(actual[fits] / scale, expected[fits] / scale, tolerance, "d_weight")
    # The gradient of the log weights, which is what a softmax passes on.
    assert_close(actual[fits] * weight[fits], expected[fits] * weight[fits], tolerance, "d_logit")


def mixture(shape, components, *, channel_axis=-1, dtype="float32", seed=0, copies=1, **given):
    """`given` replaces operands with arrays, or with functions of a generator and `[C, K]`."""
    rng, size = np.random.default_rng(seed), (shape[channel_axis], components)
    operands = {
        "x": rng.normal(0, 0.5, shape),
        "weight": rng.random(size),
        "mu": np.linspace(-1, 1, components),
        "sigma": 0.3,
    } | {name: value(rng, size) if callable(value) else value for name, value in given.items()}
    if np.ndim(operands["sigma"]) == 0:
        operands["sigma"] = operands["sigma"] * rng.uniform(0.9, 1.1, size[0])
    dtype, state = jnp.dtype(dtype), np.float64 if dtype == "float64" else np.float32
    operands = {k: np.array(x, dtype if k == "x" else state) for k, x in operands.items()}
    cotangents = tuple(rng.normal(size=(2, *shape)).astype(dtype))
    return Mixture(operands, cotangents, channel_axis, copies)
