"""The tokenizers and templates of Google's files, packed by Google's own builder."""

import io

import pytest
import sentencepiece
from litert_lm_builder import LitertLmFileBuilder, TfLiteModelType
from litert_lm_builder.runtime.proto.llm_metadata_pb2 import LlmMetadata

import tensorkiln
from support.decoders import VOCABULARY, reply_on_litert_lm, write_llama
from tensorkiln.formats.litertlm import Container
from tensorkiln.runtime.chat.prompter import Prompter

MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "It's\nme"},
    {"role": "assistant", "content": "Yes"},
    {"role": "user", "content": "né"},
]
PROMPT = "system: Be brief.;user: It's\nme;assistant: Yes;user: né;assistant: "
TURNS = "{%% for m in messages %%}{{ m.role }}: %s;{%% endfor %%}assistant: "
ROLES = {"system": "system", "user": "user", "model": "assistant"}
AFFIXES = {key: {"prefix": f"{role}: ", "suffix": ";"} for key, role in ROLES.items()}
TEMPLATES = {
    "adds text": {"jinja_prompt_template": TURNS % "{{ '' + m.content }}"},
    "prints text": {"jinja_prompt_template": TURNS % "{{ m.content }}"},
    "trims text": {"jinja_prompt_template": TURNS % "{{ m.content | trim }}"},
    "reads parts": {"jinja_prompt_template": TURNS % "{{ m.content[0].text }}"},
    "affixes": {"prompt_templates": AFFIXES},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A decoder that says only letters, and a SentencePiece model of bytes beside its own."""

    def only_letters(weights):
        weights["lm_head.weight"][:100] = weights["lm_head.weight"][126:] = 0

    folder = write_llama(tmp_path_factory.mktemp("google") / "model", edit=only_letters)
    tensorkiln.convert(folder, context=256, verify=False).save(folder / "model.tflite")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["§   §"]),  # So that the space is the first piece after the bytes.
        model_writer=(model := io.BytesIO()),
        model_type="char",
        byte_fallback=True,
        vocab_size=2 * VOCABULARY,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder


def packed(folder, path, pieces=None, **metadata):
    stops = [{"token_ids": {"ids": [2]}}]
    message = LlmMetadata(stop_tokens=stops, max_num_tokens=256, **metadata)
    path.with_suffix(".pb").write_bytes(message.SerializeToString())
    builder = LitertLmFileBuilder()
    builder.add_llm_metadata(str(path.with_suffix(".pb")))
    if pieces:
        builder.add_sentencepiece_tokenizer(str(pieces))
    else:
        builder.add_hf_tokenizer(str(folder / "tokenizer.json"))
    builder.add_tflite_model(str(folder / "model.tflite"), TfLiteModelType.PREFILL_DECODE)
    with path.open("wb") as file:
        builder.build(file)
    return path


@pytest.mark.parametrize("has_pieces", [False, True])
@pytest.mark.parametrize("name", TEMPLATES)
def test_each_kind_of_template_gives_the_prompt(name, has_pieces, folder, tmp_path):
    pieces, start = has_pieces and folder / "tokenizer.model", {"token_str": "<s>"}
    file = packed(folder, tmp_path / "a.litertlm", pieces, start_token=start, **TEMPLATES[name])
    prompter = Prompter(Container(file))
    first, *tokens = prompter.tokens(MESSAGES)
    assert first == 1 and prompter.decode([*tokens, 10**6]) == PROMPT


def test_litert_lm_gives_our_reply_with_pieces_and_affixes(folder, tmp_path):
    metadata = {"start_token": {"token_ids": {"ids": [1]}}, "prompt_templates": AFFIXES}
    file = packed(folder, tmp_path / "a.litertlm", folder / "tokenizer.model", **metadata)
    theirs = reply_on_litert_lm(file, "Hello", 12)
    assert len(theirs) == 12 and tensorkiln.chat(file).reply("Hello", max_tokens=12) == theirs


def test_what_is_missing_or_damaged_is_named(folder, tmp_path):
    with pytest.raises(tensorkiln.ModelError, match="no chat template"):
        Prompter(Container(packed(folder, tmp_path / "a.litertlm")))
    (damaged := tmp_path / "cut.model").write_bytes((folder / "tokenizer.model").read_bytes()[:99])
    file = packed(folder, tmp_path / "b.litertlm", damaged, prompt_templates=AFFIXES)
    with pytest.raises(tensorkiln.ModelError, match="SentencePiece model is damaged"):
        Prompter(Container(file))
