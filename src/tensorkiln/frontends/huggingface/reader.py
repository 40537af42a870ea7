"""Builds a decoder's module from its folder, in the form that `dialects/decoder.py` describes."""

from __future__ import annotations

from pathlib import Path

from tensorkiln.dialects.builder import Expr
from tensorkiln.dialects.decoder import DecoderFacts
from tensorkiln.dialects.func import DEFAULT_SIGNATURE, Func, Return
from tensorkiln.errors import ModelError
from tensorkiln.frontends.huggingface import tokenizer
from tensorkiln.frontends.huggingface.blocks import Decoder
from tensorkiln.frontends.huggingface.checkpoint import Checkpoint
from tensorkiln.frontends.huggingface.config import Config, read_json
from tensorkiln.frontends.huggingface.families import FAMILIES
from tensorkiln.frontends.selection import Selection
from tensorkiln.ir import I32, Module, Tensor
from tensorkiln.transforms.notes import add_note


def read(folder: Path, selection: Selection) -> Module:
    settings = read_json(folder / "config.json")
    kind = str(settings.get("model_type"))
    if kind not in FAMILIES:
        code = " The code that its auto_map names is never run." * ("auto_map" in settings)
        raise ModelError(
            f"config.json: the family '{kind}' is unknown; there are {', '.join(FAMILIES)}.{code} "
            "To add one, see docs/language-models.md"
        )
    describe, defaults = FAMILIES[kind]
    config, checkpoint = Config(settings, defaults), Checkpoint(folder)
    function = Func.empty("forward", [Tensor((None, None), I32)])
    model = Decoder(config, checkpoint, Expr(function.arguments[0]))
    function.body.block.append(Return([describe(model).value]))
    function.export(DEFAULT_SIGNATURE, ["tokens"], ["logits"])
    max_context = model.max_context
    config.refuse_unread()
    checkpoint.refuse_unread()

    module, text = Module.of(function), tokenizer.Folder(folder, model.vocabulary)
    stop_tokens = text.stop_tokens(settings)
    DecoderFacts(text.tokenizer(), text.template(), stop_tokens, max_context).attach_to(module)
    for note in text.notes:
        add_note(module, note)
    if "auto_map" in settings:
        add_note(module, f"the code in auto_map was not run; the model was read as a plain {kind}")
    return module
