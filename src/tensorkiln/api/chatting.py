"""`chat`: a conversation with a .litertlm file."""

from __future__ import annotations

import os
from pathlib import Path

from tensorkiln.api.loading import MAX_THREADS
from tensorkiln.errors import ModelError, UsageError, reports_bugs
from tensorkiln.formats.litertlm import Container
from tensorkiln.runtime.chat.conversation import Conversation, Sampler
from tensorkiln.runtime.chat.litert import LiteRTEngine


@reports_bugs
def chat(
    model: str | os.PathLike[str],
    *,
    system: str | None = None,
    temperature: float = 0.0,
    top_p: float = 1.0,
    seed: int | None = None,
    threads: int = 1,
) -> Conversation:
    """Starts a conversation, whose `stream(prompt)` yields a reply and `reply` returns it."""
    if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
        raise UsageError(f"threads must be at least 1 and at most {MAX_THREADS}, not {threads}")
    sampler, file = Sampler(temperature, top_p, seed), Container(Path(model))
    try:
        engine = LiteRTEngine(lambda out: out.write(file.model().data), threads)
        conversation = Conversation(file, engine, sampler)
    except ModelError as error:
        if str(model) not in str(error):
            error.args = (f"{model}: {error}",)
        raise
    if system is not None:
        conversation.messages.append({"role": "system", "content": system})
    return conversation
