"""Runs a decoder on stock LiteRT."""

from __future__ import annotations

import tempfile
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, CpuOptions, Options

from tensorkiln.errors import ModelError
from tensorkiln.ir import Array
from tensorkiln.runtime.chat.engines import CACHE, DECODE, LOGITS, MASK, Shapes, SignatureEngine
from tensorkiln.runtime.litert import quiet, refusals
from tensorkiln.runtime.values import Arrays


class LiteRTEngine(SignatureEngine):
    """Runs the .tflite that `write` writes. As in LiteRT-LM, each cache is updated in place."""

    def __init__(self, write: Callable[[IO[bytes]], Any], threads: int = 1) -> None:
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
            shapes = {key: _shapes(inputs) for key, inputs in details.items()}
            mask = details.get(DECODE, {}).get(MASK, {})
            super().__init__(shapes, has_boolean_mask=mask.get("dtype") == "bool")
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
