"""`tensorkiln opt`: run passes on MLIR text. Flags take one dash or two, as in MLIR's tools."""

from __future__ import annotations

import difflib
import sys
from pathlib import Path
from typing import Any

from tensorkiln import pipeline
from tensorkiln.errors import ModelError, UsageError, warn
from tensorkiln.formats.atomic import replacing
from tensorkiln.formats.overwrite import check_outputs
from tensorkiln.ir import verify
from tensorkiln.rewrite import PASSES, Pass
from tensorkiln.text import parse, print_module, split_chunks
from tensorkiln.transforms.composites.plugins import plugins_loaded

USAGE = """\
usage: tensorkiln opt FILE.mlir|- [--PASS[=OPTIONS]]... [--split-input-file] [-o OUT]
                      [--plugin FILE.py]...
       tensorkiln opt --list-passes

Runs the passes in the order given, and prints the result."""


def run(argv: list[str]) -> None:
    pipeline.load_all_passes()
    sources, output, split = [], "-", False
    steps: list[tuple[Pass, dict[str, Any]]] = []
    plugins: list[str] = []
    words = iter(argv)
    for word in words:
        flag, _, options = word.lstrip("-").partition("=")
        if word == "-" or not word.startswith("-"):
            sources.append(word)
        elif flag in ("h", "help", "list-passes"):
            print(_list_passes() if flag == "list-passes" else USAGE)
            return
        elif flag == "o":
            output = options or next(words, "")
        elif flag == "plugin":
            plugins.append(options or next(words, ""))
        elif flag == "split-input-file":
            split = True
        else:
            step = _find_pass(flag)
            steps.append((step, step.parse_options(options)))
    if len(sources) != 1 or not output:
        raise UsageError(f"give one input, and a file after -o if you use it\n{USAGE}")
    if output != "-":
        source = "/dev/stdin" if sources == ["-"] else sources[0]  # It may be a redirected file.
        check_outputs([source, *plugins], [Path(output)])
    origin, text = _read(sources[0])
    chunks = split_chunks(text) if split else [text]
    with plugins_loaded(plugins):
        result = "\n// -----\n".join(_optimize(chunk, origin, steps) for chunk in chunks)
    if output == "-":
        sys.stdout.write(result)
    else:
        with replacing(Path(output)) as file:
            file.write(result.encode())


def _find_pass(flag: str) -> Pass:
    if flag not in PASSES:
        near = "".join(f"try --{name}, or " for name in difflib.get_close_matches(flag, PASSES, 1))
        raise UsageError(f"there is no pass --{flag}; {near}see `tensorkiln opt --list-passes`")
    return PASSES[flag]


def _list_passes() -> str:
    lines = []
    for flag, found in sorted(PASSES.items()):
        lines.append(f"--{flag}\n    {found.summary}")
        if found.defaults:
            lines.append(f"    Options: {', '.join(found.defaults).replace('_', '-')}")
    return "\n".join(lines)


def _read(source: str) -> tuple[str, str]:
    origin = "<stdin>" if source == "-" else source
    try:
        data = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
        return origin, data.decode("utf-8-sig")
    except OSError as error:
        raise ModelError(f"{origin}: {error.strerror}") from None
    except UnicodeDecodeError:
        cause = "it is not MLIR text; `tensorkiln convert --to mlir` writes that from a model"
        raise ModelError(f"{origin}: {cause}") from None


def _optimize(text: str, origin: str, steps: list[tuple[Pass, dict[str, Any]]]) -> str:
    module = parse(text, origin)
    verify(module, shapes=False)
    try:
        verify(module)
        shapes = True
    except ModelError as error:  # MLIR's tools let this pass, and hand-written tests rely on it.
        warn(error)
        shapes = False
    for step, options in steps:
        step.function(module, **options)
        try:
            verify(module, shapes=shapes)
        except ModelError as error:
            raise ModelError(f"after --{step.flag}: {error}") from None
    return print_module(module)
