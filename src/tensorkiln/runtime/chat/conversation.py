"""The chat loop: history, sampling and stop tokens, over any engine."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from tensorkiln.errors import DataError, ModelError, UsageError
from tensorkiln.formats.litertlm import Container
from tensorkiln.ir import Array
from tensorkiln.runtime.chat.engines import Engine
from tensorkiln.runtime.chat.prompter import Prompter

INCOMPLETE = "\ufffd"  # What a tokenizer makes of the first bytes of a character.


class Sampler:
    """Picks the likeliest token at temperature 0, and else draws from the top of the softmax."""

    def __init__(
        self, temperature: float = 0.0, top_p: float = 1.0, seed: int | None = None
    ) -> None:
        if not (0 <= temperature < math.inf and 0 < top_p <= 1 and (seed or 0) >= 0):
            raise UsageError("--temperature and --seed are 0 or more, and --top-p is in (0, 1]")
        self._temperature, self._top_p = temperature, top_p
        self._random = np.random.default_rng(seed)

    def __call__(self, logits: Array) -> int:
        if not np.isfinite(logits.max()):
            raise ModelError("the model's logits are not finite")
        if not self._temperature:
            return int(logits.argmax())
        order = np.argsort(-logits)
        totals = np.exp((logits[order] - logits.max()) / np.float64(self._temperature)).cumsum()
        kept = totals[np.searchsorted(totals, self._top_p * totals[-1])]
        return int(order[np.searchsorted(totals, self._random.random() * kept)])


class Conversation:
    """`messages` holds the turns so far, and may be edited between replies."""

    def __init__(self, file: Container, engine: Engine, sampler: Sampler) -> None:
        self.messages: list[dict[str, str]] = []
        self._engine, self._sample = engine, sampler
        self._prompter = Prompter(file)
        self._cached: list[int] = []

    def stream(self, prompt: str, max_tokens: int | None = None) -> Iterator[str]:
        """Returns the reply in pieces. It ends at a stop token, `max_tokens` or a full context."""
        if max_tokens is not None and max_tokens < 1:
            raise UsageError("--max-tokens must be 1 or more")
        messages = [*self.messages, {"role": "user", "content": prompt}]
        tokens, context = self._prompter.tokens(messages), self._engine.context
        if not tokens:
            raise DataError("the prompt is empty")
        if len(tokens) > context:
            raise DataError(
                f"the prompt has {len(tokens):,} tokens, but the model's context holds "
                f"{context:,}. Shorten it, or convert with a larger --context"
            )
        return self._reply(messages, tokens, min(context + 1 - len(tokens), max_tokens or context))

    def reply(self, prompt: str, max_tokens: int | None = None) -> str:
        return "".join(self.stream(prompt, max_tokens))

    def _reply(
        self, messages: list[dict[str, str]], prompt: list[int], limit: int
    ) -> Iterator[str]:
        reply = {"role": "assistant", "content": ""}
        self.messages[:] = [*messages, reply]
        for text in self._texts(prompt, limit):
            if piece := text[len(reply["content"]) :]:
                reply["content"] += piece
                yield piece

    def _texts(self, prompt: list[int], limit: int) -> Iterator[str]:
        """Yields the whole reply as it grows, without an end that the next token may change."""
        made: list[int] = []
        stops, decode = self._prompter.stops, self._prompter.decode
        for token in self._generate(prompt, limit):
            made.append(token)
            if stop := next((x for x in stops if made[-len(x) :] == x), None):
                del made[-len(stop) :]
                break
            if not any(made[-n:] == x[:n] for x in stops for n in range(1, len(x))):
                yield decode(made).rstrip(INCOMPLETE)
        yield decode(made)

    def _generate(self, prompt: list[int], limit: int) -> Iterator[int]:
        """Yields tokens. What the cache holds of earlier turns is not computed again."""
        *known, token = prompt
        differing = (n for n, (old, new) in enumerate(zip(self._cached, known)) if old != new)
        shared = next(differing, min(len(self._cached), len(known)))
        del self._cached[shared:]
        self._engine.prefill(known[shared:], shared)
        self._cached = known
        for _ in range(limit):
            logits = self._engine.decode(token, len(known))
            known.append(token)
            yield (token := self._sample(logits))
