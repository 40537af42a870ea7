"""Reports: plain data that `--json` writes as it is, and that prints as a summary."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkiln.errors import UsageError, printable
from tensorkiln.ir import Module
from tensorkiln.report import facts, text
from tensorkiln.report.folders import paths_named, without_folders


class Report(dict[str, Any]):
    """A dict of JSON values. `str` gives the summary that the command line prints."""

    def __init__(
        self,
        content: dict[str, Any],
        view: Callable[[dict[str, Any]], list[str]],
        page: Callable[[Report], str] | None = None,
    ) -> None:
        super().__init__(content)
        self._view, self._page = view, page

    def to_html(self) -> str:
        """Returns one self-contained page. Making it runs the model layer by layer."""
        if self._page is None:
            raise UsageError("this report has no page")
        return self._page(Report(without_folders(self, paths_named(self)), self._view))

    def __str__(self) -> str:
        return "\n".join(map(printable, self._view(self)))


def conversion_report(
    module: Module, known: dict[str, Any], page: Callable[[Report], str]
) -> Report:
    content = {**known, "ops": sum(known["op_counts"].values())}
    return Report(content | {"signatures": facts.interface(module)}, text.conversion, page)


def inspection_report(
    module: Module, known: dict[str, Any], page: Callable[[Report], str]
) -> Report:
    content = {"op_counts": facts.op_counts(module), **known, "signatures": facts.interface(module)}
    content["ops"] = sum(content["op_counts"].values())
    if "problem" not in known:
        content |= facts.costs(module)
    return Report(content, text.inspection, page)
