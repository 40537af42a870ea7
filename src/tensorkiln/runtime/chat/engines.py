"""Runs a decoder's `prefill` and `decode` signatures, fed as LiteRT-LM feeds them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.ir import Array, Module
from tensorkiln.runtime.values import Arrays

TOKENS, POSITIONS, MASK, LOGITS = "tokens", "input_pos", "mask", "logits"
PREFILL, DECODE, CACHE = "prefill", "decode", "kv_cache_"
HIDDEN = -0.7 * np.finfo(np.float32).max  # What LiteRT-LM puts in the mask.
_ADDED_MASK, _BOOLEAN_MASK = np.array([HIDDEN, 0], np.float32), np.array([False, True])

Shapes = Mapping[str, Sequence[int | None]]


class Engine(Protocol):
    """All that a conversation needs. A token sees the cache's slots up to its own position."""

    context: int

    def prefill(self, tokens: Sequence[int], start: int) -> None:
        """Caches `tokens`, from the position `start` on."""

    def decode(self, token: int, position: int) -> Array:
        """Caches one token, and returns the logits of the next."""


class SignatureEngine:
    """Pads and masks tokens for signatures of fixed lengths. A subclass runs them."""

    def __init__(self, inputs: Mapping[str, Shapes], *, has_boolean_mask: bool = False) -> None:
        """`inputs` has the shapes of each signature's inputs."""
        self.mask_values = _BOOLEAN_MASK if has_boolean_mask else _ADDED_MASK
        try:
            self.context = int(inputs[DECODE][MASK][-1] or 0)
            keys = [key for key in inputs if key == DECODE or key.startswith(PREFILL)]
            self.keys = {int(inputs[key][POSITIONS][0] or 0): key for key in keys} | {1: DECODE}
        except (KeyError, IndexError):
            raise ModelError(
                f"it has no '{DECODE}' signature with {POSITIONS} and a {MASK}"
            ) from None
        for length, key in self.keys.items():
            fed = {name: tuple(x) for name, x in inputs[key].items() if not name.startswith(CACHE)}
            wanted = {TOKENS: (1, length), POSITIONS: (length,), MASK: (1, 1, length, self.context)}
            if fed != wanted or not length:
                raise ModelError(f"its signature '{key}' takes {fed}, not {wanted} and caches")

    def run(self, key: str, inputs: Arrays) -> Array | None:
        """Runs a signature on `inputs` and the caches, which it updates. Returns any logits."""
        raise NotImplementedError

    def prefill(self, tokens: Sequence[int], start: int) -> None:
        while len(tokens):
            # Padding takes slots too, so near the cache's end only the shorter lengths fit.
            fitting = sorted(n for n in self.keys if start + n <= self.context)
            length = next((n for n in fitting if n >= len(tokens)), fitting[-1])
            self._feed(tokens[:length], start, length)
            tokens, start = tokens[length:], start + length

    def decode(self, token: int, position: int) -> Array:
        logits = self._feed([token], position, 1)
        assert logits is not None
        return logits.ravel()

    def _feed(self, tokens: Sequence[int], start: int, length: int) -> Array | None:
        count = len(tokens)
        ids, positions = np.zeros((1, length), np.int32), np.zeros(length, np.int32)
        ids[0, :count], positions[:count] = tokens, range(start, start + count)
        hidden, visible = self.mask_values
        mask = np.full((1, 1, length, self.context), hidden)
        mask[0, 0, :count][np.arange(self.context) <= positions[:count, None]] = visible
        return self.run(self.keys[length], {TOKENS: ids, POSITIONS: positions, MASK: mask})


class EvaluatedEngine(SignatureEngine):
    """Runs a module with its ops' NumPy semantics."""

    def __init__(self, module: Module) -> None:
        from tensorkiln.evaluate import Evaluator

        self._evaluator = Evaluator(module)
        shapes = {
            key: {name: x.static_shape for name, x in signature.inputs.items()}
            for key, signature in self._evaluator.signatures.items()
        }
        super().__init__(shapes)
        self._caches = {name: np.zeros(shape, np.float32) for name, shape in shapes[DECODE].items()}

    def run(self, key: str, inputs: Arrays) -> Array | None:
        self._caches = self._evaluator(self._caches | inputs, key)
        return self._caches.pop(LOGITS, None)
