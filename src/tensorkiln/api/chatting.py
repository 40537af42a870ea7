"""`chat`: a conversation with a .litertlm file."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial
from pathlib import Path

from tensorkiln.api.loading import MAX_THREADS
from tensorkiln.errors import ModelError, UsageError, reports_bugs
from tensorkiln.formats.litertlm import Container
from tensorkiln.frontends.tflite import import_tflite_bytes
from tensorkiln.runtime import native
from tensorkiln.runtime.chat.conversation import Conversation, Sampler
from tensorkiln.runtime.chat.engines import Engine
from tensorkiln.runtime.chat.native import NativeEngine

ENGINES = "native", "litert"
MAX_NATIVE_BYTES = 1 << 30  # By default. Its weights are packed in memory, and kept in the cache.


@reports_bugs
def chat(
    model: str | os.PathLike[str],
    *,
    system: str | None = None,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int | None = None,
    threads: int = 1,
    engine: str | None = None,
) -> Conversation:
    """Starts a conversation, whose `stream(prompt)` yields a reply and `reply` returns it."""
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise UsageError(f"threads must be at least 1 and at most {MAX_THREADS}, not {threads}")
    sampler, file = Sampler(temperature, top_p, seed), Container(Path(model))
    try:
        conversation = Conversation(file, decoder_engine(file, engine, threads), sampler)
    except ModelError as error:
        if str(model) not in str(error):
            error.args = (f"{model}: {error}",)
        raise
    if system is not None:
        conversation.messages.append({"role": "system", "content": system})
    return conversation


def decoder_engine(file: Container, name: str | None, threads: int) -> Engine:
    """Returns the named engine. The default is native, if that can run the file."""
    if name not in (None, *ENGINES):
        raise UsageError(f"a language model runs on {' or '.join(ENGINES)}, not on '{name}'")
    model = file.model()
    read = partial(import_tflite_bytes, model.data)
    if name == "native":
        return NativeEngine(model, read, threads)
    if name is None and native.is_available() and model.size <= MAX_NATIVE_BYTES:
        with suppress(ModelError):
            return NativeEngine(model, read, threads)
    from tensorkiln.runtime.chat.litert import LiteRTEngine

    return LiteRTEngine(lambda out: out.write(model.data), threads)
