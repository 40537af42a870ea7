"""The chat loop over a scripted engine, and `run --prompt` over a real one."""

import random

import numpy as np
import pytest

import tensorkiln
from support.commands import MNIST, succeed
from support.commands import tensorkiln as command
from support.decoders import VOCABULARY, write_llama
from tensorkiln.formats.litertlm import Container
from tensorkiln.formats.prompts import encode, load_tokenizer
from tensorkiln.runtime.chat.conversation import Conversation, Sampler


def converted(root, **settings):
    folder = write_llama(root / "model", **settings)
    tensorkiln.convert(folder, to="litertlm", context=128, verify=False).save(root / "a.litertlm")
    return root / "a.litertlm"


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return converted(tmp_path_factory.mktemp("chat"))


class Scripted:
    """An engine that says `text`, and keeps the tokens that it was fed."""

    context = 128

    def __init__(self, file, text):
        self.tokenizer = load_tokenizer(Container(file).tokenizer())
        self.script, self.cache, self.fed = iter(encode(self.tokenizer, text)), [], 0

    def prefill(self, tokens, start):
        assert start <= len(self.cache)
        self.cache[start:], self.fed = tokens, self.fed + len(tokens)

    def decode(self, token, position):
        assert position < self.context
        self.prefill([token], position)
        return np.eye(VOCABULARY)[next(self.script)]

    @property
    def text(self):
        return self.tokenizer.decode(self.cache, skip_special_tokens=False)


def scripted(file, text):
    engine = Scripted(file, text)
    return Conversation(Container(file), engine, Sampler()), engine


def test_a_reply_comes_in_whole_characters_and_ends_at_a_stop_token(file):
    talk, _ = scripted(file, "né€</s>never")
    assert list(talk.stream("Hi")) == ["n", "é", "€"]
    assert talk.messages[-1] == {"role": "assistant", "content": "né€"}


def test_a_second_turn_feeds_only_what_is_new(file):
    talk, engine = scripted(file, "One</s>Two</s>")
    assert [talk.reply("a"), talk.reply("b")] == ["One", "Two"]
    turns = "<turn>user\na</s>\n<turn>assistant\nOne</s>\n<turn>user\nb</s>\n<turn>assistant\nTwo"
    assert engine.text == f"<s>{turns}"
    assert engine.fed == len(engine.cache)


def test_an_edited_history_is_fed_again(file):
    talk, engine = scripted(file, "One</s>Two</s>")
    talk.reply("a")
    talk.messages[0]["content"] = "z"
    talk.reply("b")
    assert engine.text.startswith("<s><turn>user\nz</s>\n<turn>assistant\nOne</s>")


def test_a_reply_ends_with_the_context(file):
    talk, engine = scripted(file, "x" * 200)
    assert talk.reply("a", max_tokens=3) == "xxx"
    assert set(talk.reply("b")) == {"x"}
    assert len(engine.cache) == engine.context


def test_a_model_without_a_template_continues_its_prompt(tmp_path):
    talk, engine = scripted(converted(tmp_path, template=None), " a time</s>")
    talk.reply("Once upon")
    assert engine.text == "<s>Once upon a time"


def test_sampling_follows_the_tempered_top_of_the_distribution():
    sample, logits = Sampler(0.5, top_p=0.8, seed=0), np.log([0.1, 0.6, 0.05, 0.25]) / 2
    shares = np.bincount([sample(logits) for _ in range(2000)], minlength=4) / 2000
    np.testing.assert_allclose(shares, np.array([0, 0.6, 0, 0.25]) / 0.85, atol=0.03)


def test_run_prints_the_reply_that_python_gets(file):
    options = {"system": "Be brief.", "temperature": 1.0, "seed": 3}
    flags = [word for name, x in options.items() for word in (f"--{name}", x)]
    reply = tensorkiln.chat(file, **options).reply("Hi", max_tokens=40)
    printed = succeed("run", file, "--prompt", "Hi", "--max-tokens", 40, *flags)
    assert not reply.isprintable()  # Random bytes, which must not steer the terminal.
    assert (
        printed
        == "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in reply) + "\n"
    )


@pytest.mark.parametrize(
    ("flags", "status", "named"),
    [
        (("--prompt", "word " * 30), 1, "has 170 tokens, but the model's context holds 128"),
        (("--prompt", "\udcff"), 1, "cannot read the text"),
        (("--prompt", "Hi", "--max-tokens", 0), 2, "--max-tokens"),
        (("--prompt", "Hi", "--top-p", 0), 2, "--top-p"),
        (("--prompt", "Hi", "--data", "x.npy"), 2, "--data is not for --prompt"),
        (("--max-tokens", 3), 2, "--max-tokens needs --prompt"),
    ],
)
def test_a_bad_request_is_refused(file, flags, status, named):
    outcome = command("run", file, *flags)
    assert outcome.status == status
    assert named in outcome.err


def test_another_model_takes_no_prompt():
    outcome = command("run", MNIST / "saved_model.pb", "--prompt", "Hi")
    assert outcome.status == 1
    assert "does not start with LITERTLM" in outcome.err


def test_a_damaged_container_raises_only_model_errors(file, tmp_path):
    rng, whole, refused = random.Random(0), file.read_bytes(), 0
    for number in range(300):
        data = bytearray(whole[: rng.randrange(len(whole))] if number % 10 == 0 else whole)
        for _ in range(3):
            place = rng.choice([0, 0, 16384, 32768]) + rng.randrange(300)
            data[place : place + 1] = rng.randbytes(1)
        (path := tmp_path / "damaged.litertlm").unlink(missing_ok=True)
        path.write_bytes(data)
        try:
            Conversation(Container(path), None, Sampler())
        except tensorkiln.ModelError:
            refused += 1
    assert 100 < refused < 300
