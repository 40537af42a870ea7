"""Rotary embedding: the angle by which each pair of features turns for each position."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tensorkiln.frontends.huggingface.config import Config
from tensorkiln.ir import Array

TRAINED_LENGTH = "original_max_position_embeddings"


class Rope(NamedTuple):
    frequencies: Array
    length: int  # The longest sequence for which they hold.
    gain: float = 1.0  # Of the sines and cosines.


def read_rope(config: Config, settings: Mapping[str, Any], head_size: int) -> Rope:
    """Returns the embedding that `settings` describe, as transformers' `rope_parameters` do."""
    length = config.get("max_position_embeddings", int)
    share = config.get("partial_rotary_factor", float, 1.0)
    if trained := config.optional(TRAINED_LENGTH, int):
        settings = {**settings, TRAINED_LENGTH: trained}
    rope = Config(settings, {TRAINED_LENGTH: length}, "the rope setting ")
    rope.raw(TRAINED_LENGTH)
    width = int(head_size * min(rope.get("partial_rotary_factor", float, share), 2))
    if width % 2 or not 0 < width <= head_size:
        raise config.error("head_dim", f"and partial_rotary_factor leave {width} features to pair")
    kind = rope.get("rope_type", str, rope.get("type", str, "default"))
    if kind not in SCALINGS:
        raise rope.error("rope_type", f"'{kind}' is unknown; there are {', '.join(SCALINGS)}")
    if (theta := rope.get("rope_theta", float)) <= 1:
        raise rope.error("rope_theta", "must be above 1")
    scaled = SCALINGS[kind](Rope(theta ** -(np.arange(0, width, 2) / width), length), rope)
    rope.refuse_unread()
    return scaled


def _linear(plain: Rope, rope: Config) -> Rope:
    factor = rope.get("factor", float)
    return Rope(plain.frequencies / factor, int(plain.length * factor))


def _dynamic(plain: Rope, rope: Config) -> Rope:
    """Past the trained length the frequencies change with each token, which no cache follows."""
    rope.get("factor", float)
    return plain


def _blend(plain: Rope, factor: float, slowed: Array) -> Array:
    """Returns the frequencies, each divided by `factor` to the degree that `slowed` gives."""
    share = slowed.clip(0, 1)
    blended: Array = plain.frequencies * (1 - share + share / factor)
    return blended


def _llama3(plain: Rope, rope: Config) -> Rope:
    """Slows the pairs that turn only a few times within the trained length."""
    low, high = rope.get("low_freq_factor", float), rope.get("high_freq_factor", float)
    turns = plain.frequencies * rope.get(TRAINED_LENGTH, int) / math.tau
    slowed = (high - turns) / max(high - low, 1e-9)
    return plain._replace(frequencies=_blend(plain, rope.get("factor", float), slowed))


def _yarn(plain: Rope, rope: Config) -> Rope:
    """Like `_llama3`, with a ramp that is linear in the pair's index, and a sharper softmax."""
    trained, pairs = rope.get(TRAINED_LENGTH, int), len(plain.frequencies)
    factor = rope.get("factor", float, plain.length / trained)

    def pair_that_turns(times: float) -> float:
        return pairs * math.log(trained / (times * math.tau), rope.get("rope_theta", float))

    def sharpening(weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(factor, 1))

    first = pair_that_turns(rope.get("beta_fast", float, 32.0))
    last = pair_that_turns(rope.get("beta_slow", float, 1.0))
    if rope.get("truncate", bool, True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, 2 * pairs - 1)
    slowed = (np.arange(pairs) - first) / (last - first or 0.001)
    above, below = rope.optional("mscale", float), rope.optional("mscale_all_dim", float)
    gain = sharpening(above) / sharpening(below) if above and below else sharpening(1)
    length = max(plain.length, int(trained * factor))
    return Rope(_blend(plain, factor, slowed), length, rope.get("attention_factor", float, gain))


def _longrope(plain: Rope, rope: Config) -> Rope:
    """Past the trained length other factors take over, under which cached keys are wrong."""
    trained, factors = rope.get(TRAINED_LENGTH, int), rope.get("short_factor", list)
    rope.get("long_factor", list)
    is_numbers = all(type(x) in (int, float) and 0 < x < 2**31 for x in factors)
    if not is_numbers or len(factors) != len(plain.frequencies):
        raise rope.error("short_factor", f"must be {len(plain.frequencies)} numbers above 0")
    factor = rope.get("factor", float, plain.length / trained)
    gain = math.sqrt(1 + math.log(max(factor, 1), max(trained, 2)))
    return Rope(plain.frequencies / factors, trained, rope.get("attention_factor", float, gain))


SCALINGS: dict[str, Callable[[Rope, Config], Rope]] = {
    "default": lambda plain, _: plain,
    "linear": _linear,
    "dynamic": _dynamic,
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
