"""Run a model on each sample in turn, and write its outputs by name."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from tensorkiln.api.engines import ENGINES
from tensorkiln.api.files import model_files
from tensorkiln.api.loading import answers_on, load
from tensorkiln.cli.arguments import Parser, check_threads, graph_options
from tensorkiln.formats.atomic import replacing
from tensorkiln.formats.overwrite import check_outputs
from tensorkiln.ir import Array
from tensorkiln.runtime.values import Arrays


def run(argv: list[str]) -> None:
    parser = Parser("run", __doc__)
    add = parser.add_argument
    add("model", metavar="MODEL")
    add("--data", metavar="DATA", required=True, help=".npy, .npz or a folder of images")
    add("-o", "--output", metavar="OUT.npz", type=Path, required=True)
    add("--engine", choices=ENGINES, help="default: native if it can, else litert")
    add("--threads", metavar="N", type=int, default=1)
    add("--signature", metavar="KEY")
    parser.add_graph_options()
    given = parser.parse_args(argv)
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
