"""The form in which a text decoder is imported.

Its one function takes `tokens` of [batch, length] and returns their logits, with no cache. Its one
`tf.Range` gives the tokens' positions, and its weights are `nn.parameter` ops.
"""

from __future__ import annotations

from typing import NamedTuple

from tensorkiln.ir import Module

_ATTRIBUTE = "tensorkiln.decoder"


class DecoderFacts(NamedTuple):
    """What a decoder's graph does not say."""

    tokenizer: bytes  # A tokenizer.json.
    template: str  # Jinja, from `messages` to the prompt. It spells every special token itself.
    stop_tokens: tuple[int, ...]
    max_context: int

    def attach_to(self, module: Module) -> None:
        module.attributes[_ATTRIBUTE] = self


def decoder_facts(module: Module) -> DecoderFacts | None:
    """Returns None unless `module` is a text decoder."""
    facts = module.attributes.get(_ATTRIBUTE)
    return facts if isinstance(facts, DecoderFacts) else None
