"""Refuses an import that cannot work, and says what to do about it."""

import importlib.util
from importlib import metadata
from pathlib import Path

import jax

OLDEST_JAX = (0, 10, 2)
JAX_FOR_FLAX = "jax<0.12.2"

# conda or a later install can leave an old one in place.
if jax.__version_info__ < OLDEST_JAX:
    _wanted = ".".join(map(str, OLDEST_JAX))
    raise ImportError(
        f"jax_ext needs jax {_wanted} or later, but {jax.__version__} is installed. Run "
        f"`pip install --upgrade 'jax>={_wanted}'`, with jax[cuda13] or jax[cuda12] for a GPU."
    )

if importlib.util.find_spec("jax_ext._native") is None:
    raise ImportError(
        f"jax_ext has not been built in {Path(__file__).parent}. To use an installed copy, leave "
        "the source folder or run `python -P`. To build this one, run `make build`."
    )


def require_flax() -> None:
    """Flax uses JAX's internals and sets no upper bound on it, so pip allows pairs that fail."""
    if importlib.util.find_spec("flax") is None:
        raise ModuleNotFoundError(
            "jax_ext.nnx needs Flax: pip install 'jax_ext[flax]'", name="flax"
        )
    try:
        importlib.import_module("flax.nnx")
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"Flax {metadata.version('flax')} cannot be imported beside jax {jax.__version__} "
            f"({error}). Run `pip install --upgrade flax '{JAX_FOR_FLAX}'`, with jax[cuda13] or "
            "jax[cuda12] for a GPU.",
            name="flax",
        ) from error
