"""Hugging Face's `MambaForCausalLM` around `jax_ext.nnx.Mamba`, for mamba_generate.py."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array
from safetensors.flax import load_file
from tokenizers import Tokenizer

from jax_ext.nnx import Mamba, load_torch_state

T = TypeVar("T")
Carry = list[Any]
Weights = dict[str, Array]

# The keys of config.json, and the mixer's names for them. Where one is absent, the defaults agree.
MIXER_OPTIONS = {
    "state_size": "state_size",
    "conv_kernel": "conv_width",
    "time_step_rank": "dt_rank",
    "use_bias": "use_bias",
    "use_conv_bias": "use_conv_bias",
}


class FolderError(Exception):
    """The folder does not hold a model that can be run. The message says why."""


class MambaModel(nnx.Module):
    """In float32, whatever the weights are stored in."""

    def __init__(self, config: dict[str, Any], weights: Weights) -> None:
        symbols, features = config["vocab_size"], config["hidden_size"]
        inner = config.get("intermediate_size", config.get("expand", 2) * features)
        if inner % features:
            raise ValueError(f"intermediate_size must be a multiple of {features}, got {inner}")
        unused = set(weights)

        def taken(name: str, *shape: int) -> Array:
            if name not in weights or weights[name].shape != shape:
                raise ValueError(f"the weights must have {name}, of shape {shape}")
            unused.discard(name)
            return weights[name].astype(jnp.float32)

        def norm(name: str) -> nnx.RMSNorm:
            epsilon = config.get("layer_norm_epsilon", 1e-5)
            layer = nnx.RMSNorm(features, epsilon=epsilon, rngs=nnx.Rngs(0))
            layer.scale = nnx.Param(taken(f"{name}.weight", features))
            return layer

        def mixer(prefix: str) -> Mamba:
            given = {own: config.get(key, "auto") for key, own in MIXER_OPTIONS.items()}
            options = {name: value for name, value in given.items() if value != "auto"}
            options["expand"] = inner // features
            layer = nnx.eval_shape(
                lambda: Mamba(features, **options, precision="highest", rngs=nnx.Rngs(0))
            )
            load_torch_state(layer, weights, prefix=prefix)
            unused.difference_update(name for name in weights if name.startswith(prefix))
            return layer

        layers = [f"backbone.layers.{depth}" for depth in range(config["num_hidden_layers"])]
        self.embedding = nnx.Param(taken("backbone.embeddings.weight", symbols, features))
        self.norms = nnx.List([norm(f"{layer}.norm") for layer in layers])
        self.mixers = nnx.List([mixer(f"{layer}.mixer.") for layer in layers])
        self.last_norm = norm("backbone.norm_f")
        is_tied = config.get("tie_word_embeddings", True) and "lm_head.weight" not in weights
        own_head = None if is_tied else nnx.Param(taken("lm_head.weight", symbols, features))
        self.head = nnx.data(own_head)
        self.last_tokens = tuple(np.ravel(config.get("eos_token_id", 0)).tolist())
        if unused:
            raise ValueError(f"config.json has no place for the weights {sorted(unused)[:3]}")

    def initialize_carry(self) -> Carry:
        return [mixer.initialize_carry((mixer.features,)) for mixer in self.mixers]

    def __call__(self, carry: Carry, tokens: Array) -> tuple[Carry, Array]:
        """From `[T]` tokens to their `[T, features]` features."""
        x, carries = self.embedding[...][tokens], []
        for norm, mixer, start in zip(self.norms, self.mixers, carry, strict=True):
            end, mixed = mixer(norm(x), initial_carry=start, return_carry=True)
            x += mixed
            carries.append(end)
        return carries, self.last_norm(x)

    def logits(self, features: Array) -> Array:
        head = self.embedding if self.head is None else self.head
        return jnp.matmul(features, head[...].T, precision="highest")


def load(folder: Path) -> tuple[MambaModel, Tokenizer]:
    config = _read(folder / "config.json", _json_object)
    kind = config.get("model_type"), config.get("hidden_act", "silu")
    if kind not in (("mamba", "silu"), ("mamba", "swish")):
        raise FolderError(
            f"model_type and hidden_act must be mamba and silu in config.json, got {kind}. "
            "The authors' checkpoints come in this format under names that end in -hf"
        )
    if (generation := folder / "generation_config.json").is_file():
        config["eos_token_id"] = _read(generation, _json_object).get("eos_token_id")
    tokenizer = _read(folder / "tokenizer.json", _tokenizer)
    # A saved tokenizer may cut or pad what it encodes.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    try:
        model = MambaModel(config, _weights(folder))
    except KeyError as error:
        raise FolderError(f"{folder} lacks the entry {error}") from error
    except (ValueError, TypeError, ZeroDivisionError) as error:
        raise FolderError(f"{folder} cannot be run: {error}") from error
    if (size := tokenizer.get_vocab_size()) > config["vocab_size"]:
        raise FolderError(f"the tokenizer has {size} tokens, and the model {config['vocab_size']}")
    return model, tokenizer


def _weights(folder: Path) -> Weights:
    index, names = folder / "model.safetensors.index.json", {"model.safetensors"}
    if index.is_file() and not (folder / "model.safetensors").is_file():
        names = set(_read(index, _json_object)["weight_map"].values())
    return {key: x for name in names for key, x in _read(folder / name, load_file).items()}


def _tokenizer(path: Path) -> Tokenizer:
    return Tokenizer.from_str(path.read_text("utf-8-sig"))


def _json_object(path: Path) -> dict[str, Any]:
    return {**json.loads(path.read_bytes())}


def _read(path: Path, reader: Callable[[Path], T]) -> T:
    if not path.is_file():
        raise FolderError(f"{path.parent} has no {path.name}")
    try:
        return reader(path)
    except Exception as error:  # The tokenizer raises nothing narrower.
        raise FolderError(f"cannot load {path}: {error}") from error
