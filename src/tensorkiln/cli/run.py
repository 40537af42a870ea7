"""Run a model on each sample in turn, and write its outputs by name. Or prompt a language model."""

from __future__ import annotations

import argparse
import zipfile
from pathlib import Path

import numpy as np

from tensorkiln.api.engines import ENGINES
from tensorkiln.api.files import model_files
from tensorkiln.api.loading import answers_on, load
from tensorkiln.cli.arguments import Parser, check_threads, graph_options
from tensorkiln.errors import printable
from tensorkiln.formats.atomic import replacing
from tensorkiln.formats.overwrite import check_outputs
from tensorkiln.ir import Array
from tensorkiln.runtime.values import Arrays

SAMPLE_OPTIONS = "data", "output", "signature", "input", "output_tensor"
CHAT_OPTIONS = "system", "max_tokens", "temperature", "top_p", "seed"


def run(argv: list[str]) -> None:
    parser = Parser("run", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("--data", metavar="DATA", help=".npy, .npz or a folder of images")
    add("-o", "--output", metavar="OUT.npz", type=Path)
    add("--engine", choices=ENGINES, help="default: native if it can, else litert")
    add("--threads", metavar="N", type=int, default=1)
    add("--signature", metavar="KEY")
    parser.add_graph_options()
    add = parser.add_argument_group("a .litertlm file").add_argument
    add("--prompt", metavar="TEXT", help="what to reply to")
    add("--system", metavar="TEXT", help="the system prompt (default: the template's own)")
    add("--max-tokens", metavar="N", type=int, help="default: until the model stops")
    add("--temperature", metavar="T", type=float, help="default: 0, the likeliest token")
    add("--top-p", metavar="P", type=float, help="draw only from this share of the probability")
    add("--seed", metavar="N", type=int)
    given = parser.parse_args(argv)
    is_chat = given.prompt is not None
    for name in SAMPLE_OPTIONS if is_chat else CHAT_OPTIONS:
        if getattr(given, name) not in (None, []):
            parser.error(
                f"--{name.replace('_', '-')} {'is not for' if is_chat else 'needs'} --prompt"
            )
    if is_chat:
        return _reply(given)
    if given.data is None or given.output is None:
        parser.error("the arguments --data and -o/--output are required, or else --prompt")
    check_threads(given.threads, [given.engine])
    check_outputs([*model_files(given.model), given.data], archives=[given.output])

    model = load(given.model, engine=given.engine, threads=given.threads, **graph_options(given))
    if given.signature:
        model = model.signature(given.signature)
    answers = answers_on(model, given.data)
    arrays: Arrays = {}
    for name in answers[0]:
        arrays |= _stacked(name, [answer[name] for answer in answers])
    _write_npz(given.output, arrays)
    print(f"Wrote {given.output}: {len(answers)} samples")
    return None


def _reply(given: argparse.Namespace) -> None:
    from tensorkiln.api.chatting import chat

    options = {name: x for name in CHAT_OPTIONS if (x := getattr(given, name)) is not None}
    limit = options.pop("max_tokens", None)
    conversation = chat(given.model, threads=given.threads, engine=given.engine, **options)
    for piece in conversation.stream(given.prompt, limit):
        print("".join(c if c in "\n\t" else printable(c) for c in piece), end="", flush=True)
    print()


def _stacked(name: str, arrays: list[Array]) -> Arrays:
    """Stacks samples on the first axis, in place of a batch of 1. Ragged outputs stay apart."""
    if len({array.shape for array in arrays}) > 1:
        return {f"{name}/{number}": array for number, array in enumerate(arrays)}
    return {name: np.concatenate(arrays) if arrays[0].shape[:1] == (1,) else np.stack(arrays)}


def _write_npz(path: Path, arrays: Arrays) -> None:
    """Writes an .npz. `np.savez` takes names as keywords, and an output may be "file"."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(bytes) if array.dtype == object else array)
