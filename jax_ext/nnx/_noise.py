"""Whether a call draws masks for zoneout and dropout, and from which keys."""

import dataclasses
from typing import Any, Self

import jax
from flax import nnx
from flax.nnx.bridge.wrappers import current_linen_module
from jax import Array

from jax_ext._core import checks

Keys = nnx.Rngs | nnx.RngStream | Array | None


def shareable(rngs: Keys) -> nnx.Rngs | nnx.RngStream | None:
    """A bare key becomes a stream, so that each mask of a call is a new one."""
    if isinstance(rngs, nnx.Rngs | nnx.RngStream | None):
        return rngs
    if isinstance(rngs, jax.Array):
        return nnx.RngStream(rngs, tag="dropout")
    raise TypeError(f"rngs must be an nnx.Rngs, an nnx.RngStream or a key, got {rngs!r:.80}")


@dataclasses.dataclass(frozen=True)
class Noise:
    """What a call says about masks. `None` leaves the matter to each layer."""

    deterministic: bool | None
    rngs: nnx.Rngs | nnx.RngStream | None

    @classmethod
    def checked(cls, deterministic: bool | None, rngs: Keys) -> Self:
        flag = None if deterministic is None else checks.flag("deterministic", deterministic)
        return cls(flag, shareable(rngs))

    def key_for(self, name: str, owner: Any) -> Array | None:
        """The key of a `Zoneout`'s or `nnx.Dropout`'s next mask, or `None` if it draws none."""
        is_off = owner.deterministic if self.deterministic is None else self.deterministic
        if is_off or not owner.rate:
            return None
        stream = self._stream()
        if stream is None:
            return self._own_key(name, owner)
        if stream is self.rngs and stream.tag == "default":
            # Flax's wrappers pass this one too, if they lack a `carry` stream. So both keys count.
            return jax.random.fold_in(
                self._own_key(name, owner), jax.random.bits(stream(), (), "u4")
            )
        return stream()

    @staticmethod
    def _own_key(name: str, owner: Any) -> Array:
        if owner.rngs is None:
            raise ValueError(f"a layer built with {name}=0 cannot draw masks at rate {owner.rate}")
        # Without these keys, Flax's bridge builds the layer anew from one fixed seed at each call.
        linen = current_linen_module()
        is_bridged = isinstance(linen, nnx.bridge.ToLinen) and not linen.skip_rng
        if linen and is_bridged and not (linen.has_rng("dropout") or linen.has_rng("default")):
            return linen.make_rng("dropout")
        return owner.rngs()

    def _stream(self) -> nnx.RngStream | None:
        """The call's own. Flax's wrappers pass a `carry` stream, which is not meant for masks."""
        if not isinstance(self.rngs, nnx.Rngs):
            return None if self.rngs is None or self.rngs.tag == "carry" else self.rngs
        if "dropout" in self.rngs or "default" in self.rngs:
            return self.rngs["dropout"]
        if "carry" in self.rngs:
            return None
        raise ValueError(f"rngs must have a dropout or a default stream, got {list(self.rngs)}")
