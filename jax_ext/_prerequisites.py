"""Refuses an import that cannot work, and says what to do about it."""

import importlib.util
from pathlib import Path

import jax

OLDEST_JAX = (0, 10, 2)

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
