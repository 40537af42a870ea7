"""Show a model's signatures, ops, size, arithmetic and memory."""

from __future__ import annotations

from tensorkiln.api.files import model_files, target_files
from tensorkiln.api.inspection import inspect
from tensorkiln.cli.arguments import Parser, graph_options, show
from tensorkiln.formats.overwrite import check_outputs


def run(argv: list[str]) -> None:
    parser = Parser("inspect", __doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_signatures_option()
    parser.add_graph_options()
    parser.add_target_option()
    parser.add_report_options()
    given = parser.parse_args(argv)
    check_outputs([*model_files(given.model), *target_files(given.target)], [given.report])
    options = graph_options(given)
    show(inspect(given.model, signatures=given.signature, target=given.target, **options), given)
