"""Options that several commands share."""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path
from typing import Any, NoReturn

from tensorkiln.errors import UsageError
from tensorkiln.formats.atomic import replacing
from tensorkiln.report import Report

_SIZE = r"(?:\d+|\?|-1|None)"
_SHAPE = re.compile(rf"[\[(]?(?P<sizes>(?:{_SIZE}(?:[,x]{_SIZE})*)?),?[\])]?")


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(f"tensorkiln {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")

    def add_graph_options(self) -> None:
        self.add_argument(
            "--input",
            action="append",
            default=[],
            metavar="NAME[:1,49,10]",
            help="fix an input's shape (? is dynamic), or cut a GraphDef there; repeatable",
        )
        self.add_argument(
            "--output-tensor",
            action="append",
            default=[],
            metavar="NAME",
            help="an output of a GraphDef; repeatable",
        )

    def add_signatures_option(self) -> None:
        self.add_argument(
            "--signature",
            action="append",
            default=[],
            metavar="KEY",
            help="a signature to keep; repeatable (default: all)",
        )

    def add_target_option(self) -> None:
        self.add_argument(
            "--target",
            metavar="T",
            help="cpu, gpu, ethos-u, micro, nnapi or FILE.toml; a list such as gpu,cpu partitions",
        )

    def add_report_options(self, *, page: bool = True) -> None:
        if page:
            self.add_argument("--report", metavar="FILE.html", type=Path, help="write a page too")
        self.add_argument("--json", action="store_true", help="print the report as JSON")


def graph_options(given: argparse.Namespace) -> dict[str, Any]:
    inputs = dict(map(parse_input, given.input))
    if len(inputs) < len(set(given.input)):
        raise UsageError("--input gives two shapes for one input")
    return {"inputs": inputs, "output_tensors": given.output_tensor}


def check_threads(threads: int, engines: list[str]) -> None:
    if threads > 1 and set(engines) == {"reference"}:
        raise UsageError("the reference engine has one thread, so --threads does nothing")


def parse_input(text: str) -> tuple[str, tuple[int | None, ...] | None]:
    """Parses NAME or NAME:SHAPE. A name may end in a port, so a lone `:0` is no shape."""
    name, colon, tail = text.rpartition(":")
    if not colon or tail == "0":
        return text, None
    shape = _SHAPE.fullmatch(tail.replace(" ", ""))
    if shape is None or not name:
        raise UsageError(f"--input {text}: write the shape as in {name or 'NAME'}:1,?,10")
    sizes = re.findall(_SIZE, shape["sizes"])
    return name, tuple(int(size) if size.isdigit() else None for size in sizes)


def show(report: Report, given: argparse.Namespace) -> None:
    if path := getattr(given, "report", None):
        with replacing(path) as file:
            file.write(report.to_html().encode())
    print(json.dumps(report, indent=2) if given.json else report)
