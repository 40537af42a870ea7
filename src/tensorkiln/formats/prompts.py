"""Tokenizers and chat templates. Both come with a model, and neither is trusted."""

from __future__ import annotations

import importlib
import json
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, NoReturn

from tensorkiln.errors import ModelError

MAX_STEPS = 1_000_000  # Lines of compiled template that one prompt may run.
MAX_LENGTH = 1 << 24  # Of anything that a template's arithmetic makes.


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise ModelError(f"language models need {name}: pip install 'tensorkiln[llm]'") from None


def load_tokenizer(text: bytes) -> Any:
    """Returns the `tokenizers.Tokenizer` of a tokenizer.json."""
    library = _library("tokenizers")
    with _tokenizing("tokenizer.json is damaged"):
        return library.Tokenizer.from_str(text.decode())


def encode(tokenizer: Any, text: str, *, add_special_tokens: bool = False) -> list[int]:
    with _tokenizing("the tokenizer cannot read the text"):
        return list(tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)


def start_tokens(tokenizer: Any) -> list[int]:
    """Returns what the tokenizer puts before a text."""
    plain, marked = encode(tokenizer, "a"), encode(tokenizer, "a", add_special_tokens=True)
    return marked[: marked.index(plain[0])] if plain and plain[0] in marked else []


class SentencePiece:
    """A SentencePiece model. As in transformers, a control token such as <s> is read from text."""

    def __init__(self, model: bytes) -> None:
        library = _library("sentencepiece")
        with _tokenizing("its SentencePiece model is damaged"):
            self._model = pieces = library.SentencePieceProcessor(model_proto=model)
            controls = filter(pieces.is_control, range(len(pieces)))
            self._controls = {pieces.id_to_piece(token): token for token in controls}
        longest_first = sorted(self._controls, key=len, reverse=True)
        self._pattern = re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})")

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = []
        with _tokenizing("the tokenizer cannot read the text"):
            for part in self._pattern.split(text):
                is_control = part in self._controls
                tokens += [self._controls[part]] if is_control else self._model.encode(part)
        return tokens

    def decode(self, tokens: list[int]) -> str:
        """Leaves out the ids with which a model pads its vocabulary."""
        with _tokenizing("the tokenizer cannot write the reply"):
            return str(self._model.decode([x for x in tokens if x < len(self._model)]))


@contextmanager
def _tokenizing(failure: str) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in the library's Rust code is no Exception.
        raise ModelError(f"{failure}: {error}") from None


def render_prompt(template: str, messages: Sequence[Mapping[str, Any]]) -> str:
    """Returns the prompt for the next reply, as transformers renders it, in Jinja's sandbox."""
    environment = _environment()
    try:
        compiled = environment.from_string(template)
        with _steps_limited():
            return str(compiled.render(messages=messages, add_generation_prompt=True))
    except Exception as error:  # A template can provoke any of Python's errors.
        raise ModelError(f"the chat template fails: {str(error) or type(error).__name__}") from None


@cache
def _environment() -> Any:
    environment = _library("jinja2.sandbox").ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.intercepted_binops = frozenset(["+", "*", "**"])
    environment.binop_table |= {"+": _add, "*": _multiply, "**": lambda x, y: float(x) ** y}
    environment.globals |= {"raise_exception": _raise, "strftime_now": time.strftime}
    environment.filters["tojson"] = lambda x, **given: json.dumps(
        x, **{"ensure_ascii": False} | given
    )
    return environment


def _raise(message: str) -> NoReturn:
    raise ValueError(message)


def _length(x: Any) -> int:
    return abs(x) if isinstance(x, int) else len(x) if hasattr(x, "__len__") else 1


def _add(x: Any, y: Any) -> Any:
    return x + y if _length(x) + _length(y) <= MAX_LENGTH else _raise("a sum is too large")


def _multiply(x: Any, y: Any) -> Any:
    return x * y if _length(x) * _length(y) <= MAX_LENGTH else _raise("a product is too large")


@contextmanager
def _steps_limited() -> Iterator[None]:
    """Ends loops that run too long, which the sandbox itself allows."""
    steps, outer = iter(range(MAX_STEPS)), sys.gettrace()

    def count(*_: Any) -> Any:
        return _raise(f"it takes over {MAX_STEPS:,} steps") if next(steps, None) is None else count

    sys.settrace(lambda frame, *_: count if frame.f_code.co_filename == "<template>" else None)
    try:
        yield
    finally:
        sys.settrace(outer)
