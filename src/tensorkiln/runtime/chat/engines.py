"""Engines that run a decoder's `prefill` and `decode` signatures, fed as LiteRT-LM feeds them."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from tensorkiln.errors import ModelError
from tensorkiln.ir import Array, Module
from tensorkiln.runtime.litert import quiet, refusals
from tensorkiln.runtime.values import Arrays

TOKENS, POSITIONS, MASK, LOGITS = "tokens", "input_pos", "mask", "logits"
PREFILL, DECODE, CACHE = "prefill", "decode", "kv_cache_"
HIDDEN = -0.7 * np.finfo(np.float32).max  # What LiteRT-LM puts in the mask.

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

    def __init__(self, inputs: Mapping[str, Shapes]) -> None:
        """`inputs` has the shapes of each signature's inputs."""
        try:
            self.context = int(inputs[DECODE][MASK][-1] or 0)
            keys = [key for key in inputs if key == DECODE or key.startswith(PREFILL)]
            self._keys = {int(inputs[key][POSITIONS][0] or 0): key for key in keys} | {1: DECODE}
        except (KeyError, IndexError):
            raise ModelError(
                f"it has no '{DECODE}' signature with {POSITIONS} and a {MASK}"
            ) from None
        for length, key in self._keys.items():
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
            fitting = sorted(n for n in self._keys if start + n <= self.context)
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
        mask = np.full((1, 1, length, self.context), HIDDEN, np.float32)
        mask[0, 0, :count][np.arange(self.context) <= positions[:count, None]] = 0
        return self.run(self._keys[length], {TOKENS: ids, POSITIONS: positions, MASK: mask})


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


class LiteRTEngine(SignatureEngine):
    """Runs the .tflite that `write` writes. As in LiteRT-LM, each cache is updated in place."""

    def __init__(self, write: Callable[[IO[bytes]], Any], threads: int = 1) -> None:
        from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, Options

        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._held: dict[str, Any] = {}  # LiteRT's objects, which log as they die.
        self.close = weakref.finalize(self, _release, self._held, folder)
        path = Path(folder.name, "model.tflite")
        with path.open("wb") as file:
            write(file)
        # With a weight cache the signatures share their packed weights, which can be paged out.
        cpu = CpuOptions(threads, xnnpack_weight_cache_path=str(path.with_suffix(".packed")))
        with refusals(), quiet():
            model = CompiledModel.from_file(str(path), options=Options(cpu_options=cpu))
            self._held |= {"model": model, "buffers": {}}
            self._signatures = model.get_signature_list()
            details = {key: model.get_input_tensor_details(key) for key in self._signatures}
            super().__init__({key: _shapes(inputs) for key, inputs in details.items()})
            if LOGITS not in (outputs := _shapes(model.get_output_tensor_details(DECODE))):
                raise ModelError(f"its signature '{DECODE}' gives no {LOGITS}")
            self._vocabulary = outputs[LOGITS][-1]
            shared = self._held["shared"] = {
                LOGITS: model.create_output_buffer_by_name(DECODE, LOGITS)
            }
            for name, x in details[DECODE].items():
                if name.startswith(CACHE):
                    shared[name] = model.create_input_buffer_by_name(DECODE, name)
                    shared[name].write(np.zeros(x["shape"], x["dtype"]))

    def run(self, key: str, inputs: Arrays) -> Array | None:
        model, made, names = self._held["model"], self._held["buffers"], self._signatures[key]
        with refusals(), quiet():
            if key not in made:
                fed = {name: model.create_input_buffer_by_name(key, name) for name in inputs}
                made[key] = self._held["shared"] | fed
            buffers = made[key]
            for name, array in inputs.items():
                buffers[name].write(array)
            sides = names["inputs"], names["outputs"]
            model.run_by_name(
                key, *({x: buffers[x] for x in side if x in buffers} for side in sides)
            )
            return buffers[LOGITS].read(self._vocabulary, np.float32) if key == DECODE else None


def _shapes(details: Mapping[str, Any]) -> Shapes:
    return {name: x["shape"] for name, x in details.items()}


def _release(held: dict[str, Any], folder: tempfile.TemporaryDirectory[str]) -> None:
    with quiet():
        held.clear()
    folder.cleanup()
